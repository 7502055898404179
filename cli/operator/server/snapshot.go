package server

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func snapshotCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "snapshot", Short: "Keep a server's disks as they are, and go back to them"}
	cmd.Example = "  ferry snapshot create db1 before-upgrade\n  ferry snapshot rollback db1 before-upgrade"
	var description string
	create := session.WaitingCommand("create SERVER [NAME]", "Take a snapshot of all a server's disks, while it runs",
		func(s *session.Session) error { return createSnapshot(s, description) })
	create.Flags().StringVar(&description, "description", "", "a `TEXT` to keep with it")
	var options client.RollbackOptions
	rollback := session.WaitingCommand("rollback SERVER NAME",
		"Go back to a snapshot; what that replaces is kept as another",
		func(s *session.Session) error { return rollBack(s, options) })
	rollback.Flags().StringVar(&options.KeepAs, "keep-as", "", "the `NAME` for what is replaced (default: the time)")
	rollback.Flags().BoolVar(&options.Discard, "discard", false, "cut the guest's power, and drop what is replaced")
	remove := session.WaitingCommand("delete SERVER NAME", "Delete a snapshot, while the server runs", deleteSnapshot)
	for _, asks := range []*cobra.Command{rollback, remove} {
		asks.Flags().BoolP("yes", "y", false, "on a terminal, do not ask first")
	}
	cmd.AddCommand(create, rollback, remove,
		session.Command("list SERVER", "List a server's snapshots, oldest first", func(s *session.Session) error {
			server, err := s.API.Server(s.Ctx, s.Args[0])
			if err != nil {
				return err
			}
			return listSnapshots(s, server.ID)
		}))
	return cmd
}

func snapshotTable(snapshots ...client.Snapshot) output.Table {
	t := output.Table{{"NAME", "TAKEN", "SIZE", "FILESYSTEMS", "DESCRIPTION"}}
	for _, v := range snapshots {
		state := map[string]string{
			"frozen": "frozen", "stopped": "guest was off", "crash": "not frozen: " + v.WhyNotFrozen,
		}[v.Consistency]
		if !v.Ready {
			state = "being taken or deleted"
		}
		t.Add(v.Name, v.CreatedAt.Local().Format(time.DateTime), output.Size(v.Bytes),
			strings.TrimSuffix(state, ": "), cmp.Or(v.Description, "-"))
	}
	return t
}

func listSnapshots(s *session.Session, serverID string) error {
	snapshots, err := s.API.Snapshots(s.Ctx, serverID)
	if err != nil {
		return err
	}
	return s.Print(snapshots, snapshotTable(snapshots...))
}

func findSnapshot(s *session.Session, serverID, nameOrID string) (client.Snapshot, error) {
	snapshots, err := s.API.Snapshots(s.Ctx, serverID)
	at := slices.IndexFunc(snapshots, func(v client.Snapshot) bool { return v.ID == nameOrID || v.Name == nameOrID })
	if at < 0 {
		return client.Snapshot{}, cmp.Or(
			err,
			fmt.Errorf("the server has no snapshot %q; see `ferry snapshot list`", nameOrID),
		)
	}
	return snapshots[at], nil
}

func createSnapshot(s *session.Session, description string) error {
	options := client.SnapshotOptions{Description: description}
	if len(s.Args) > 1 {
		options.Name = s.Args[1]
	}
	var snapshot client.Snapshot
	serverID, err := act(s, func(id string) (request client.Request, err error) {
		snapshot, request, err = s.API.CreateSnapshot(s.Ctx, id, options)
		return request, err
	})
	if err == nil && !s.NoWait {
		snapshot, err = findSnapshot(s, serverID, snapshot.ID)
	}
	if err != nil {
		return err
	}
	return s.Print(snapshot, snapshotTable(snapshot))
}

// actOnSnapshot fails if a step of the operation did, even though the operation could do without it. question, if it
// is not "", is asked on a terminal.
func actOnSnapshot(
	s *session.Session, question string, send func(serverID, snapshotID string) (client.Request, error),
) error {
	var request client.Request
	serverID, err := act(s, func(id string) (_ client.Request, err error) {
		snapshot, err := findSnapshot(s, id, s.Args[1])
		if yes, _ := s.Flags.GetBool("yes"); err == nil && !yes && question != "" && s.CanAsk() {
			err = s.Confirm(question)
		}
		if err == nil {
			request, err = send(id, snapshot.ID)
		}
		return request, err
	})
	if err != nil {
		return err
	}
	op, err := s.API.Operation(s.Ctx, request)
	for _, step := range op.Steps {
		if step.Error != "" {
			err = errors.New(step.Error)
		}
	}
	return cmp.Or(listSnapshots(s, serverID), err)
}

func rollBack(s *session.Session, options client.RollbackOptions) error {
	var question string
	if options.Discard {
		question = fmt.Sprintf("Drop what %s has on its disks now?", s.Args[0])
	}
	return actOnSnapshot(s, question, func(serverID, snapshotID string) (client.Request, error) {
		return s.API.Rollback(s.Ctx, serverID, snapshotID, options)
	})
}

func deleteSnapshot(s *session.Session) error {
	return actOnSnapshot(
		s,
		fmt.Sprintf("Delete the snapshot %s of %s?", s.Args[1], s.Args[0]),
		func(serverID, snapshotID string) (client.Request, error) {
			return s.API.DeleteSnapshot(s.Ctx, serverID, snapshotID)
		},
	)
}

// snapshotBeforeMove takes none if the move would be refused.
func snapshotBeforeMove(s *session.Session, serverID string, options client.MoveOptions) error {
	if _, err := s.API.PlanMove(s.Ctx, serverID, options); err != nil {
		return err
	}
	snapshot, request, err := s.API.CreateSnapshot(
		s.Ctx,
		serverID,
		client.SnapshotOptions{Description: "Before a resize"},
	)
	if err == nil {
		_, err = progress.Follow(s.Ctx, s.API, request, io.Discard)
	}
	if err == nil && !isBatch(s) {
		s.Note("Took the snapshot %s.", snapshot.Name)
	}
	return err
}
