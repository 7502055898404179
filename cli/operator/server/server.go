// Package server holds the commands for servers and their moves. Not for import by other programs.
package server

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/operation"
)

func serverCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "server", Short: "Create, resize, migrate and delete servers"}
	cmd.Example = "  ferry server create db1 --flavor m1.tiny --image debian\n  ferry server resize db1 --flavor m1.small --dry-run\n  ferry server confirm db1"
	cmd.AddCommand(
		listServersCommand(), createCommand(), resizeCommand(), migrateCommand(), evacuateCommand(), consoleCommand(),
		session.Command("show SERVER", "Show a server", func(s *session.Session) error { return showServer(s, s.Args[0]) }),
		session.Command("log SERVER", "Print a server's console log", printLog),
		rebootCommand(), imageCommand(),
		multiServerCommand("delete", "Delete servers, whatever their state", deleteServers),
		actionCommand("start", "Start stopped servers", (*client.Client).Start),
		actionCommand("stop", "Shut servers down", (*client.Client).Stop),
		confirmCommand(), revertCommand(), protectCommand(),
		actionCommand("unprotect", "Give up servers' standbys", (*client.Client).Unprotect),
	)
	cmd.AddCommand(rebuildCommands()...)
	for _, op := range operation.SimpleOperations {
		act := func(api *client.Client, ctx context.Context, id string) (client.Request, error) {
			return api.Act(ctx, id, string(op.Action))
		}
		cmd.AddCommand(actionCommand(strings.ReplaceAll(string(op.Action), "_", "-"), op.Simple.Help, act))
	}
	return cmd
}

func listServersCommand() *cobra.Command {
	var filter client.ServerFilter
	cmd := session.Command("list", "List servers, newest first", func(s *session.Session) error {
		servers, err := filterServers(s, filter)
		if err != nil {
			return err
		}
		return s.Print(servers, serverTable(s, servers))
	})
	addFilterFlags(cmd)
	cmd.Flags().StringVar(&filter.Host, "host", "", "list every project's servers on this `HOST`")
	cmd.Flags().StringVar(&filter.Status, "status", "", "list only those with this `STATUS`")
	return cmd
}

func serverTable(s *session.Session, servers []client.Server) output.Table {
	t := output.Table{{"ID", "NAME", "STATUS", "FLAVOR", "HOST", "ZONE", "PROJECT"}}
	for _, v := range servers {
		t.Add(v.ID, v.Name, v.Status, v.Flavor.Name, cmp.Or(v.Host, "-"), cmp.Or(v.Zone, "-"), s.ProjectName(v.ProjectID))
	}
	return t
}

func showServer(s *session.Session, nameOrID string) error {
	server, err := s.API.Server(s.Ctx, nameOrID)
	if err != nil {
		return err
	}
	f := server.Flavor
	var t output.Table
	t.Field("ID", server.ID)
	t.Field("Name", server.Name)
	t.Field("Status", server.Status)
	t.Field("Task", server.Task)
	t.Field("Fault", server.Fault)
	t.Field("Flavor", fmt.Sprintf("%s (vCPUs %d, RAM %d MiB, disk %d GiB)", f.Name, f.VCPUs, f.RAMMiB, f.DiskGiB))
	t.Field("Host", server.Host)
	t.Field("Zone", server.Zone)
	for _, line := range server.AddressLines() {
		t.Field("Address", line)
	}
	t.Field("Groups", strings.Join(server.SecurityGroups, ", "))
	t.Field("Image", server.ImageID)
	for _, id := range server.VolumeIDs {
		t.Field("Volume", id)
	}
	t.Field("Project", s.ProjectName(server.ProjectID))
	t.Field("Key", server.KeyName)
	t.Field("Tags", strings.Join(server.Tags, ", "))
	t.Field("Created", output.LocalTime(server.CreatedAt))
	standby, err := standbyOf(s, server.ID)
	if err != nil {
		return err
	} else if standby != nil {
		addStandbyFields(&t, standby)
	}
	return s.Print(struct {
		client.Server
		Standby *client.Standby `json:"standby,omitempty"`
	}{server, standby}, t)
}

func printLog(s *session.Session) error {
	server, err := s.API.Server(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	log, err := s.API.ConsoleLog(s.Ctx, server.ID)
	if err != nil {
		return err
	}
	if s.JSON {
		return s.Print(map[string]string{"output": log})
	}
	for line := range strings.Lines(log) {
		if _, err := io.WriteString(s.Out, output.Printable(strings.TrimRight(line, "\r\n"))+"\n"); err != nil {
			return err
		}
	}
	return nil
}

// Commands returns `ferry server` and `ferry move`.
func Commands() []*cobra.Command {
	return []*cobra.Command{serverCommand(), moveCommand(), snapshotCommand()}
}
