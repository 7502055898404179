package server

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/explain"
	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// moveFlags are what resize and migrate share.
type moveFlags struct {
	client.MoveOptions
	dryRun, snapshot bool
}

func (f *moveFlags) start(s *session.Session, serverID string) (client.Request, error) {
	if f.snapshot {
		if err := snapshotBeforeMove(s, serverID, f.MoveOptions); err != nil {
			return client.Request{}, err
		}
	}
	return s.API.StartMove(s.Ctx, serverID, f.MoveOptions)
}

func (f *moveFlags) bind(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Host, "host", "", "the destination `HOST` (default: the scheduler picks)")
	cmd.Flags().BoolVar(&f.NoForce, "no-force", false,
		"undo the move if the guest does not shut down, rather than cut its power")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false,
		"show the destination and why, the bytes to send and the expected off time, and change nothing")
}

func resizeCommand() *cobra.Command {
	var flags moveFlags
	var flavorName string
	cmd := multiServerCommand("resize", "Move servers to a larger flavor; then confirm or revert",
		func(s *session.Session) error {
			flavor, err := s.API.Flavor(s.Ctx, flavorName)
			if err != nil {
				return err
			}
			flags.FlavorID = flavor.ID
			return move(s, flags)
		})
	cmd.Example = "  ferry server resize db1 --flavor m1.large\n  ferry server confirm db1\n  ferry server resize --filter 'name=web*' --flavor m1.large --parallel 2"
	session.RequiredFlag(cmd, &flavorName, "flavor", "the new `FLAVOR`'s name or id")
	flags.bind(cmd)
	cmd.Flags().
		BoolVar(&flags.Live, "live", false, "resize the guest while it runs, or refuse; its disk grows at the confirm")
	cmd.Flags().BoolVar(&flags.snapshot, "snapshot", false, "take a snapshot first, which stays until it is deleted")
	cmd.Flags().BoolVar(&flags.GrowFilesystem, "grow-filesystem", false,
		"with --live, have the guest agent grow the last partition and its filesystem at the confirm")
	return cmd
}

func migrateCommand() *cobra.Command {
	var flags moveFlags
	cmd := multiServerCommand("migrate",
		"Move servers to other hosts: live, or with a restart and then a confirm or revert",
		func(s *session.Session) error { return move(s, flags) })
	cmd.Example = "  ferry server migrate db1 --host host2\n  ferry server confirm db1\n" +
		"  ferry server migrate db1 --live --dry-run"
	flags.bind(cmd)
	cmd.Flags().BoolVar(&flags.Live, "live", false, "move the guest while it runs")
	return cmd
}

func planMove(s *session.Session, options client.MoveOptions) error {
	server, err := s.API.Server(s.Ctx, s.Args[0])
	if err != nil {
		return err
	}
	plan, err := s.API.PlanMove(s.Ctx, server.ID, options)
	off := "none: the server is stopped"
	if server.Running {
		off = "about " + output.Seconds(plan.OffSeconds) + ", besides the guest's own shutdown and boot"
	}
	t := output.Table{{"Destination", destination(plan)}, {"To send", output.Size(plan.Bytes)}}
	if plan.Resize != nil {
		t.Add("Mode", describeMode(plan))
	}
	if live := plan.Live; live != nil {
		t.Add("Duration",
			fmt.Sprintf("about %s, at %s/s", output.Seconds(live.Seconds), output.Size(live.LinkBytesPerSecond)))
		t.Add("Pause",
			"about "+output.Pause(live.PauseSeconds)+map[bool]string{true: ", for " + wholeMemory}[live.WholeMemory])
		t.Add("Dirty rate", output.Size(live.DirtyBytesPerSecond)+"/s"+
			map[bool]string{true: ", too much for the link: the guest would be throttled"}[live.Throttled])
	} else if plan.Resize == nil || !plan.Resize.Live {
		t.Add("Off time", off)
	}
	return explain.PrintPlan(s, plan, t, plan.Explanation, err)
}

// moveEach moves several servers. A dry run plans each server on its own, so two plans may count on the same
// free capacity.
func moveEach(s *session.Session, flags moveFlags) error {
	if flags.dryRun {
		return actOnEach(s, serverAction{result: func(id string) (string, error) {
			plan, err := s.API.PlanMove(s.Ctx, id, flags.MoveOptions)
			if err != nil {
				return "", err
			} else if plan.Resize != nil && plan.Resize.Live && plan.SameHost {
				return "would be resized live, in place", nil
			} else if plan.Live != nil {
				return fmt.Sprintf("would go to %s with %s in about %s, paused for about %s", destination(plan),
					output.Size(plan.Bytes), output.Seconds(plan.Live.Seconds), output.Pause(plan.Live.PauseSeconds)), nil
			}
			return fmt.Sprintf("would go to %s with %s, off for about %s",
				destination(plan), output.Size(plan.Bytes), output.Seconds(plan.OffSeconds)), nil
		}})
	}
	return actOnEach(s, serverAction{
		send: func(id string) (client.Request, error) { return flags.start(s, id) },
		result: func(id string) (string, error) {
			move, err := s.API.Move(s.Ctx, id)
			err = cmp.Or(err, harmOf(move))
			status, statusErr := serverStatus(s, id)
			status = strings.TrimSuffix(status+" on "+move.Destination, " on ")
			if move.OffSeconds > 0 {
				status += ", off for " + output.Seconds(move.OffSeconds)
			}
			if move.Live != nil && move.Live.PauseSeconds > 0 {
				status += ", paused for " + output.Pause(move.Live.PauseSeconds)
			}
			if move.ForcedOff {
				status += " after its power was cut"
			}
			return status, cmp.Or(err, statusErr)
		},
	})
}

func describeMode(plan client.MovePlan) string {
	switch {
	case !plan.Resize.Live:
		return "cold, with a restart. " + plan.Resize.WhyCold
	case plan.SameHost:
		return "live, in place, since its host has room. A disk grows at the confirm."
	}
	return "live, after a live migration, since its host cannot have it at that size. A disk grows at the confirm."
}

func destination(plan client.MovePlan) string {
	return cmp.Or(plan.Destination, map[bool]string{true: "the same host", false: "another host"}[plan.SameHost])
}

func move(s *session.Session, flags moveFlags) error {
	if isBatch(s) {
		return moveEach(s, flags)
	} else if flags.dryRun {
		return planMove(s, flags.MoveOptions)
	}
	id, err := act(s, func(id string) (client.Request, error) { return flags.start(s, id) })
	if err != nil {
		return err
	}
	if s.NoWait {
		s.Note("The move has begun. See `ferry move show %s`.", id)
		return showServer(s, id)
	}
	move, err := s.API.Move(s.Ctx, id)
	if err != nil {
		return err
	}
	s.Note("%s", DescribeCost(move))
	if move.Resize != nil && move.Resize.DiskGrows {
		s.Note("Its disk grows at the confirm, since a disk cannot shrink again.")
	}
	if move.Live == nil || move.Resize != nil {
		s.Note("Check the guest, then run `ferry server confirm` or `ferry server revert`.")
	}
	return cmp.Or(showServer(s, id), harmOf(move))
}

// harmOf returns an error for a move that has arrived, but has not left its guest as it found it.
func harmOf(move client.Move) error {
	if move.Problem != "" {
		return errors.New("the guest is not running: " + move.Problem)
	} else if move.Live != nil && move.Live.Restarted {
		return errors.New("the guest has moved, but was restarted")
	} else if move.Resize != nil && move.Resize.Problem != "" {
		return errors.New(move.Resize.Problem)
	}
	return nil
}
