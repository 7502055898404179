package server

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/progress"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func moveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "move", Short: "Follow, explain and cancel resizes and migrations"}
	cmd.Example = "  ferry move list --status error\n  ferry move show db1"
	cmd.AddCommand(
		listMovesCommand(),
		session.Command("show MOVE", "Show a move's steps; a server's name stands for its latest move",
			func(s *session.Session) error { return showMove(s, s.Args[0]) }),
		session.WaitingCommand("cancel MOVE", "Undo a move whose guest has not yet started on the destination", cancelMove),
		session.WaitingCommand("force-complete MOVE", "Let a live migration finish by pausing its guest early", forceMove),
	)
	return cmd
}

func listMovesCommand() *cobra.Command {
	var filter client.MoveFilter
	var serverName string
	cmd := session.Command("list", "List moves, newest first", func(s *session.Session) error {
		if serverName != "" {
			server, err := s.API.Server(s.Ctx, serverName)
			if err != nil {
				return err
			}
			filter.ServerID = server.ID
		}
		moves, err := s.API.Moves(s.Ctx, filter)
		if err != nil {
			return err
		}
		t := output.Table{{"ID", "SERVER", "KIND", "STATUS", "FROM", "TO"}}
		for _, m := range moves {
			t.Add(m.ID, m.ServerName, m.Kind, m.Status, cmp.Or(m.Source, "-"), cmp.Or(m.Destination, "-"))
		}
		return s.Print(moves, t)
	})
	cmd.Flags().StringVar(&serverName, "server", "", "list only this `SERVER`'s")
	cmd.Flags().StringVar(&filter.Host, "host", "", "list only those from or to this `HOST`")
	cmd.Flags().StringVar(&filter.Status, "status", "", "list only those with this `STATUS`, such as finished or error")
	return cmd
}

func showMove(s *session.Session, moveOrServer string) error {
	m, err := s.API.Move(s.Ctx, moveOrServer)
	if err != nil {
		return err
	}
	var t output.Table
	t.Field("ID", m.ID)
	t.Field("Server", fmt.Sprintf("%s (%s)", m.ServerName, m.ServerID))
	t.Field("Kind", m.Kind)
	t.Field("Status", m.Status)
	t.Field("Flavor", formatChange(m.OldFlavor, m.NewFlavor))
	t.Field("Host", formatChange(m.Source, m.Destination))
	t.Field("Started", output.LocalTime(m.CreatedAt))
	t.Field("Cost", DescribeCost(m))
	if m.Recovery != nil {
		t.Field("Standby", DescribeRecovery(*m.Recovery))
	}
	if m.FromStandby {
		t.Field("Standby", "The new copy was built on it, so only the changes were sent.")
	}
	t.Field("Sent whole", m.WhyWhole)
	t.Field("Problem", m.Problem)
	if m.Resize != nil {
		t.Field("Problem", m.Resize.Problem)
	}
	steps := output.Table{{"STEP", "HOST", "TIME", "BYTES", "STATE"}}
	for _, op := range m.Operations {
		t.Field("Failure", op.Failure)
		if op.RequestID != m.Operations[0].RequestID {
			t.Field("Decided by", cmp.Or(op.UserName, op.UserID))
		}
		for _, step := range op.Steps {
			steps.Add(progress.StepName(step), cmp.Or(step.Host, "-"), output.Seconds(progress.Elapsed(step).Seconds()),
				cmp.Or(progress.StepBytes(step), "-"), progress.StepState(step))
		}
	}
	return s.Print(m, t, steps)
}

func formatChange(from, to string) string {
	if from == to {
		return from
	}
	return from + " -> " + to
}

// DescribeCost describes how much a move sent, and how long its guest was off.
func DescribeCost(m client.Move) string {
	text := "Sent " + output.Size(m.BytesSent) + "."
	live := m.Resize != nil && m.Resize.Live
	if live && m.Live == nil {
		return "It was live, in place. " + describeSize(*m.Resize)
	} else if live {
		return text + describeLive(*m.Live) + " " + describeSize(*m.Resize)
	} else if m.Live != nil {
		return text + describeLive(*m.Live)
	} else if m.OffSeconds > 0 {
		text = fmt.Sprintf("Sent %s, of it %s while the guest was off. It took %s to shut down and was off for %s.",
			output.Size(m.BytesSent), output.Size(m.BytesSentOff),
			output.Seconds(m.ShutdownSeconds), output.Seconds(m.OffSeconds))
	}
	if m.ForcedOff {
		text += " It did not shut down in time, so its power was cut."
	}
	if m.Resize != nil {
		text += " It was not live: " + m.Resize.WhyCold
	}
	if m.KeptWrites {
		text += " The revert kept the guest's writes, and sent " + output.Size(m.BytesReturned) + " back."
	}
	return text
}

const wholeMemory = "all its memory, since its QEMU emulates it and is too old to track its writes"

func describeLive(live client.LiveMove) (text string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			text += " " + fmt.Sprintf(format, args...)
		}
	}
	add(live.Pass > 0, "This is pass %d over the memory, with a pause budget of %s.",
		live.Pass, output.Pause(live.PauseBudgetSeconds))
	add(live.PauseSeconds > 0, "The guest was paused for %s.", output.Pause(live.PauseSeconds))
	add(live.WholeMemory, "That was for %s.", wholeMemory)
	add(live.Forced, "It was forced to complete.")
	add(live.ThrottlePercent > 0, "Its processors were slowed by up to %d%%.", live.ThrottlePercent)
	add(live.InDoubt, "Only the destination knows whether it has taken the guest, which may be paused until it answers.")
	add(live.Restarted, "The guest's memory was lost, so it was restarted from its disks.")
	return text
}

func forceMove(s *session.Session) error {
	m, err := s.API.Move(s.Ctx, s.Args[0])
	if err == nil {
		err = s.API.ForceMove(s.Ctx, m.ID)
	}
	if err == nil && !s.NoWait {
		_, err = followMove(s, m)
	}
	if err != nil {
		return err
	}
	return showMove(s, m.ID)
}

func followMove(s *session.Session, m client.Move) (client.Operation, error) {
	return progress.Follow(s.Ctx, s.API, client.Request{ID: m.Operations[0].RequestID, ServerID: m.ServerID}, s.Notes)
}

func cancelMove(s *session.Session) error {
	m, err := s.API.Move(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	if err := s.API.CancelMove(s.Ctx, m.ID); err != nil {
		return err
	}
	if !s.NoWait {
		// A cancelled move ends as a failure, which is what this command wants. So the error counts only if the
		// move has not ended.
		op, err := followMove(s, m)
		if op.FinishedAt == nil {
			return err
		} else if err == nil {
			return cmp.Or(showMove(s, m.ID), errors.New("the guest had been handed over already, so the move has completed"))
		}
	}
	return showMove(s, m.ID)
}
