// Package volume holds `ferry volume`. Not for import by other programs.
package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// Command returns `ferry volume`.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "volume", Short: "Make disks that outlive their servers, and attach them"}
	cmd.Example = "  ferry volume create data --size 20\n  ferry volume attach data db1\n  ferry volume extend data --size 40"
	var allProjects bool
	list := session.Command("list", "List volumes, newest first",
		func(s *session.Session) error { return listVolumes(s, allProjects) })
	list.Flags().BoolVar(&allProjects, "all-projects", false, "list every project's (for administrators)")
	cmd.AddCommand(list,
		session.Command("show VOLUME", "Show a volume, what is being done to it, and why that last failed",
			func(s *session.Session) error { return show(s, s.Args[0]) }),
		createCommand(), deleteCommand(), attachCommand(), detachCommand(), extendCommand(), retypeCommand(),
		moveCommand(), uploadCommand(), snapshotCommand(), typeCommand())
	return cmd
}

func size(gib int64) string { return fmt.Sprint(gib, " GiB") }

func attachment(v client.Volume) string {
	if v.ServerID == "" {
		return ""
	}
	return cmp.Or(v.ServerName, v.ServerID) + " as " + v.Device
}

func listVolumes(s *session.Session, allProjects bool) error {
	volumes, err := s.API.Volumes(s.Ctx, allProjects)
	if err != nil {
		return err
	}
	withHosts := slices.ContainsFunc(volumes, func(v client.Volume) bool { return v.Host != "" })
	var t output.Table
	add := func(host, project string, cells ...string) {
		if withHosts {
			cells = append(cells, host)
		}
		if allProjects {
			cells = append(cells, project)
		}
		t.Add(cells...)
	}
	add("HOST", "PROJECT", "ID", "NAME", "STATUS", "SIZE", "TYPE", "ATTACHED TO")
	for _, v := range volumes {
		var project string
		if allProjects {
			project = s.ProjectName(v.ProjectID)
		}
		add(cmp.Or(v.Host, "-"), project,
			v.ID, cmp.Or(v.Name, "-"), v.Status, size(v.SizeGiB), v.Type, cmp.Or(attachment(v), "-"))
	}
	return s.Print(volumes, t)
}

func yes(flag bool) string { return map[bool]string{true: "yes"}[flag] }

func pairs(values map[string]string) string {
	var words []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		words = append(words, key+"="+values[key])
	}
	return strings.Join(words, ", ")
}

// underWay describes an operation's latest step.
func underWay(op *client.Operation) string {
	if op == nil {
		return ""
	} else if len(op.Steps) == 0 {
		return op.Action
	}
	step := op.Steps[len(op.Steps)-1]
	return strings.TrimSuffix(fmt.Sprintf("%s: %s, %s, %s",
		op.Action, progress.StepName(step), progress.StepState(step), progress.StepBytes(step)), ", ")
}

func show(s *session.Session, nameOrID string) error {
	v, err := s.API.Volume(s.Ctx, nameOrID)
	if err != nil {
		return err
	}
	var t output.Table
	t.Field("id", v.ID)
	t.Field("name", v.Name)
	t.Field("description", v.Description)
	t.Field("status", v.Status)
	t.Field("under way", underWay(v.Operation))
	t.Field("fault", v.Fault)
	t.Field("size", size(v.SizeGiB))
	t.Field("type", v.Type)
	if v.Backend != v.Type {
		t.Field("backend", v.Backend)
	}
	t.Field("host", v.Host)
	t.Field("zone", v.Zone)
	t.Field("attached to", attachment(v))
	t.Field("goes with server", yes(v.DeleteOnTermination))
	t.Field("bootable", yes(v.Bootable))
	t.Field("read-only", yes(v.ReadOnly))
	t.Field("metadata", pairs(v.Metadata))
	t.Field("created", output.LocalTime(v.CreatedAt))
	return s.Print(v, t)
}

// await follows an accepted request to its end, unless --no-wait was given. If the request failed, it returns
// requestErr.
func await(s *session.Session, request client.Request, requestErr error) error {
	if requestErr != nil || s.NoWait || request.ID == "" {
		return requestErr
	}
	_, err := progress.Follow(s.Ctx, s.API, request, s.Notes)
	if errors.Is(err, context.Canceled) {
		return errors.New("stopped waiting; the work goes on. See `ferry volume list`")
	}
	return err
}

// actionCommand sends a request for the volume that the command names, waits for its work, and shows the volume.
func actionCommand(
	use, short string, send func(*session.Session, client.Volume) (client.Request, error),
) *cobra.Command {
	return session.WaitingCommand(use, short, func(s *session.Session) error {
		volume, err := s.API.Volume(s.Ctx, s.Args[0])
		if err != nil {
			return err
		}
		request, err := send(s, volume)
		if err := await(s, request, err); err != nil {
			return err
		}
		return show(s, volume.ID)
	})
}

// deletingCommand finds everything that the arguments name before it deletes any, and asks first on a terminal.
func deletingCommand(
	use, short, kind string,
	find func(s *session.Session, nameOrID string) (id string, err error),
	remove func(s *session.Session, id string) (client.Request, error),
) *cobra.Command {
	cmd := session.WaitingCommand(use, short, func(s *session.Session) error {
		var ids []string
		for _, name := range s.Args {
			id, err := find(s, name)
			if err != nil {
				return err
			} else if !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
		if sure, _ := s.Flags.GetBool("yes"); !sure && s.CanAsk() {
			question := fmt.Sprintf("Delete the %s %s, with the data?", kind, strings.Join(s.Args, ", "))
			if err := s.Confirm(output.Printable(question)); err != nil {
				return err
			}
		}
		var failures []error
		requests := []client.Request{}
		for _, id := range ids {
			request, err := remove(s, id)
			if err = await(s, request, err); err == nil {
				requests = append(requests, request)
			}
			failures = append(failures, err)
		}
		return errors.Join(append(failures, s.Print(requests))...)
	})
	cmd.Flags().BoolP("yes", "y", false, "on a terminal, do not ask first")
	return cmd
}
