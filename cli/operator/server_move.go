package operator

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

// moveFlags are what resize and migrate share.
type moveFlags struct {
	client.MoveOptions
	dryRun bool
}

func (f *moveFlags) bind(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Host, "host", "", "the destination `HOST` (default: the scheduler picks)")
	cmd.Flags().BoolVar(&f.NoForce, "no-force", false, "undo the move if the guest does not shut down, rather than cut its power")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "show the destination and why, the bytes to send and the expected off time, and change nothing")
}

func resizeCommand() *cobra.Command {
	var flags moveFlags
	var flavorName string
	cmd := forServers("resize", "Move servers to a larger flavor; then confirm or revert", func(s *session) error {
		flavor, err := s.api.Flavor(s.ctx, flavorName)
		if err != nil {
			return err
		}
		flags.FlavorID = flavor.ID
		return s.move(flags)
	})
	cmd.Example = "  ferry server resize db1 --flavor m1.large\n  ferry server confirm db1\n  ferry server resize --filter 'name=web*' --flavor m1.large --parallel 2"
	requiredFlag(cmd, &flavorName, "flavor", "the new `FLAVOR`'s name or id")
	flags.bind(cmd)
	return cmd
}

func migrateCommand() *cobra.Command {
	var flags moveFlags
	cmd := forServers("migrate", "Move servers to other hosts; then confirm or revert", func(s *session) error { return s.move(flags) })
	cmd.Example = "  ferry server migrate db1 --host host2\n  ferry server confirm db1"
	flags.bind(cmd)
	return cmd
}

func (s *session) planMove(options client.MoveOptions) error {
	server, err := s.api.Server(s.ctx, s.args[0])
	if err != nil {
		return err
	}
	plan, err := s.api.PlanMove(s.ctx, server.ID, options)
	off := "none: the server is stopped"
	if server.Running {
		off = "about " + seconds(plan.OffSeconds) + ", besides the guest's own shutdown and boot"
	}
	return s.printPlan(plan, table{{"Destination", destination(plan)}, {"To send", size(plan.Bytes)}, {"Off time", off}}, plan.Explanation, err)
}

// moveEach plans each server alone, so in a dry run two may be given the same room.
func (s *session) moveEach(flags moveFlags) error {
	if flags.dryRun {
		return s.actOnEach(work{result: func(id string) (string, error) {
			plan, err := s.api.PlanMove(s.ctx, id, flags.MoveOptions)
			if err != nil {
				return "", err
			}
			return fmt.Sprintf("would go to %s with %s, off for about %s", destination(plan), size(plan.Bytes), seconds(plan.OffSeconds)), nil
		}})
	}
	return s.actOnEach(work{
		ask: func(id string) (client.Request, error) { return s.api.StartMove(s.ctx, id, flags.MoveOptions) },
		result: func(id string) (string, error) {
			move, err := s.api.Move(s.ctx, id)
			if err == nil && move.Problem != "" {
				err = errors.New("the guest is not running: " + move.Problem)
			}
			status, statusErr := s.status(id)
			if status = strings.TrimSuffix(status+" on "+move.Destination, " on "); move.OffSeconds > 0 {
				status += ", off for " + seconds(move.OffSeconds)
			}
			if move.ForcedOff {
				status += " after its power was cut"
			}
			return status, cmp.Or(err, statusErr)
		},
	})
}

func destination(plan client.MovePlan) string {
	return cmp.Or(plan.Destination, map[bool]string{true: "the same host", false: "another host"}[plan.SameHost])
}

func (s *session) move(flags moveFlags) error {
	if s.several() {
		return s.moveEach(flags)
	} else if flags.dryRun {
		return s.planMove(flags.MoveOptions)
	}
	id, err := s.act(func(id string) (client.Request, error) { return s.api.StartMove(s.ctx, id, flags.MoveOptions) })
	if err != nil {
		return err
	}
	if s.noWait {
		s.note("The move has begun. See `ferry move show %s`.", id)
		return s.showServer(id)
	}
	move, err := s.api.Move(s.ctx, id)
	if err != nil {
		return err
	}
	s.note("%s\nCheck the guest, then run `ferry server confirm` or `ferry server revert`.", Cost(move))
	if err := s.showServer(id); err != nil || move.Problem == "" {
		return err
	}
	return errors.New("the guest is not running: " + move.Problem)
}
