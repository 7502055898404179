package operator

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/operation"
)

func serverCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "server", Short: "Create, resize, migrate and delete servers"}
	cmd.Example = "  ferry server create db1 --flavor m1.tiny --image debian\n  ferry server resize db1 --flavor m1.small --dry-run\n  ferry server confirm db1"
	cmd.AddCommand(
		listServersCommand(), createCommand(), resizeCommand(), migrateCommand(), evacuateCommand(), consoleCommand(),
		command("show SERVER", "Show a server", func(s *session) error { return s.showServer(s.args[0]) }),
		command("log SERVER", "Print a server's console log", (*session).printLog),
		rebootCommand(),
		forServers("delete", "Delete servers, whatever their state", (*session).deleteServers),
		actionCommand("start", "Start stopped servers", (*client.Client).Start),
		actionCommand("stop", "Shut servers down", (*client.Client).Stop),
		actionCommand("confirm", "Make moves final, and free the old hosts", (*client.Client).Confirm),
		actionCommand("revert", "Take moves back; what a guest has written since its move is dropped", (*client.Client).Revert),
	)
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
	cmd := command("list", "List servers, newest first", func(s *session) error {
		servers, err := s.filtered(filter)
		if err != nil {
			return err
		}
		return s.print(servers, s.serverTable(servers))
	})
	filterFlags(cmd)
	cmd.Flags().StringVar(&filter.Host, "host", "", "list every project's servers on this `HOST`")
	cmd.Flags().StringVar(&filter.Status, "status", "", "list only those with this `STATUS`")
	return cmd
}

func (s *session) serverTable(servers []client.Server) table {
	t := table{{"ID", "NAME", "STATUS", "FLAVOR", "HOST", "ZONE", "PROJECT"}}
	for _, v := range servers {
		t.add(v.ID, v.Name, v.Status, v.Flavor.Name, cmp.Or(v.Host, "-"), cmp.Or(v.Zone, "-"), s.projectName(v.ProjectID))
	}
	return t
}

func (s *session) showServer(nameOrID string) error {
	server, err := s.api.Server(s.ctx, nameOrID)
	if err != nil {
		return err
	}
	f := server.Flavor
	var t table
	t.field("ID", server.ID)
	t.field("Name", server.Name)
	t.field("Status", server.Status)
	t.field("Task", server.Task)
	t.field("Fault", server.Fault)
	t.field("Flavor", fmt.Sprintf("%s (vCPUs %d, RAM %d MiB, disk %d GiB)", f.Name, f.VCPUs, f.RAMMiB, f.DiskGiB))
	t.field("Host", server.Host)
	t.field("Zone", server.Zone)
	for _, network := range slices.Sorted(maps.Keys(server.Addresses)) {
		t.field("Address", strings.Join(server.Addresses[network], ", ")+" on "+network)
	}
	t.field("Image", server.ImageID)
	t.field("Project", s.projectName(server.ProjectID))
	t.field("Key", server.KeyName)
	t.field("Tags", strings.Join(server.Tags, ", "))
	t.field("Created", localTime(server.CreatedAt))
	return s.print(server, t)
}

func (s *session) printLog() error {
	server, err := s.api.Server(s.ctx, s.args[0])
	if err != nil {
		return err
	}
	log, err := s.api.ConsoleLog(s.ctx, server.ID)
	if err != nil {
		return err
	}
	if s.json {
		return s.print(map[string]string{"output": log})
	}
	for line := range strings.Lines(log) {
		if _, err := io.WriteString(s.out, printable(strings.TrimRight(line, "\r\n"))+"\n"); err != nil {
			return err
		}
	}
	return nil
}

func requiredFlag(cmd *cobra.Command, value *string, name, usage string) {
	cmd.Flags().StringVar(value, name, "", usage)
	_ = cmd.MarkFlagRequired(name) // fails only for a flag that does not exist
}
