package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

// await follows a request that was accepted, unless the user would rather not wait.
func (s *session) await(request client.Request, refusal error) error {
	if refusal != nil || s.noWait {
		return refusal
	}
	_, err := Follow(s.ctx, s.api, request, s.notes)
	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("stopped waiting; the work goes on. See `ferry server show %s`", request.ServerID)
	}
	return err
}

// act asks for something to be done to the server that the command names, and waits for it.
func (s *session) act(ask func(serverID string) (client.Request, error)) (serverID string, err error) {
	server, err := s.api.Server(s.ctx, s.args[0])
	if err != nil {
		return "", err
	}
	return server.ID, s.await(ask(server.ID))
}

func actionCommand(name, short string, ask func(*client.Client, context.Context, string) (client.Request, error)) *cobra.Command {
	return waiting(name+" SERVER", short, func(s *session) error {
		id, err := s.act(func(id string) (client.Request, error) { return ask(s.api, s.ctx, id) })
		if err != nil {
			return err
		}
		return s.showServer(id)
	})
}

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
	cmd := waiting("resize SERVER", "Move a server to a larger flavor; then confirm or revert", func(s *session) error {
		flavor, err := s.api.Flavor(s.ctx, flavorName)
		if err != nil {
			return err
		}
		flags.FlavorID = flavor.ID
		return s.move(flags)
	})
	cmd.Example = "  ferry server resize db1 --flavor m1.large\n  ferry server confirm db1"
	requiredFlag(cmd, &flavorName, "flavor", "the new `FLAVOR`'s name or id")
	flags.bind(cmd)
	return cmd
}

func migrateCommand() *cobra.Command {
	var flags moveFlags
	cmd := waiting("migrate SERVER", "Move a server to another host; then confirm or revert", func(s *session) error { return s.move(flags) })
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
	destination, off := cmp.Or(plan.Destination, "another host"), "none: the server is stopped"
	if plan.SameHost {
		destination = cmp.Or(plan.Destination, "the same host")
	}
	if server.Running {
		off = "about " + seconds(plan.OffSeconds) + ", besides the guest's own shutdown and boot"
	}
	return s.printPlan(plan, table{{"Destination", destination}, {"To send", size(plan.Bytes)}, {"Off time", off}}, plan.Explanation, err)
}

func (s *session) move(flags moveFlags) error {
	if flags.dryRun {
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
