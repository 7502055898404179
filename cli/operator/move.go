package operator

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

func moveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "move", Short: "Follow, explain and cancel resizes and migrations"}
	cmd.Example = "  ferry move list --status error\n  ferry move show db1"
	cmd.AddCommand(
		listMovesCommand(),
		command("show MOVE", "Show a move's steps; a server's name stands for its latest move", func(s *session) error { return s.showMove(s.args[0]) }),
		waiting("cancel MOVE", "Undo a move whose guest has not yet started on the destination", (*session).cancelMove),
	)
	return cmd
}

func listMovesCommand() *cobra.Command {
	var filter client.MoveFilter
	var serverName string
	cmd := command("list", "List moves, newest first", func(s *session) error {
		if serverName != "" {
			server, err := s.api.Server(s.ctx, serverName)
			if err != nil {
				return err
			}
			filter.ServerID = server.ID
		}
		moves, err := s.api.Moves(s.ctx, filter)
		if err != nil {
			return err
		}
		t := table{{"ID", "SERVER", "KIND", "STATUS", "FROM", "TO"}}
		for _, m := range moves {
			t.add(m.ID, m.ServerName, m.Kind, m.Status, cmp.Or(m.Source, "-"), cmp.Or(m.Destination, "-"))
		}
		return s.print(moves, t)
	})
	cmd.Flags().StringVar(&serverName, "server", "", "list only this `SERVER`'s")
	cmd.Flags().StringVar(&filter.Host, "host", "", "list only those from or to this `HOST`")
	cmd.Flags().StringVar(&filter.Status, "status", "", "list only those with this `STATUS`, such as finished or error")
	return cmd
}

func (s *session) showMove(moveOrServer string) error {
	m, err := s.api.Move(s.ctx, moveOrServer)
	if err != nil {
		return err
	}
	var t table
	t.field("ID", m.ID)
	t.field("Server", fmt.Sprintf("%s (%s)", m.ServerName, m.ServerID))
	t.field("Kind", m.Kind)
	t.field("Status", m.Status)
	t.field("Flavor", change(m.OldFlavor, m.NewFlavor))
	t.field("Host", change(m.Source, m.Destination))
	t.field("Started", localTime(m.CreatedAt))
	t.field("Cost", Cost(m))
	t.field("Problem", m.Problem)
	steps := table{{"STEP", "HOST", "TIME", "BYTES", "STATE"}}
	for _, op := range m.Operations {
		t.field("Failure", op.Failure)
		if op.RequestID != m.Operations[0].RequestID {
			t.field("Decided by", cmp.Or(op.UserName, op.UserID))
		}
		for _, step := range op.Steps {
			steps.add(stepName(step), cmp.Or(step.Host, "-"), seconds(elapsed(step).Seconds()), cmp.Or(stepBytes(step), "-"), stepState(step))
		}
	}
	return s.print(m, t, steps)
}

func change(from, to string) string {
	if from == to {
		return from
	}
	return from + " -> " + to
}

// Cost words what a move sent, and how long its guest was off.
func Cost(m client.Move) string {
	text := "Sent " + size(m.BytesSent) + "."
	if m.OffSeconds > 0 {
		text = fmt.Sprintf("Sent %s, of it %s while the guest was off. It took %s to shut down and was off for %s.",
			size(m.BytesSent), size(m.BytesSentOff), seconds(m.ShutdownSeconds), seconds(m.OffSeconds))
	}
	if m.ForcedOff {
		text += " It did not shut down in time, so its power was cut."
	}
	return text
}

func (s *session) cancelMove() error {
	m, err := s.api.Move(s.ctx, s.args[0])
	if err != nil {
		return err
	}
	if err := s.api.CancelMove(s.ctx, m.ID); err != nil {
		return err
	}
	if !s.noWait {
		// The move ends undone, which is a failure of the move and the success of this command.
		op, err := Follow(s.ctx, s.api, client.Request{ID: m.Operations[0].RequestID, ServerID: m.ServerID}, s.notes)
		if op.FinishedAt == nil {
			return err
		}
	}
	return s.showMove(m.ID)
}
