package operator

import (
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

func resizeCommand() *cobra.Command {
	var flavorName string
	cmd := waiting("resize SERVER", "Move a server to a larger flavor; then confirm or revert", func(s *session) error {
		flavor, err := s.api.Flavor(s.ctx, flavorName)
		if err != nil {
			return err
		}
		return s.move(func(id string) (client.Request, error) { return s.api.Resize(s.ctx, id, flavor.ID) })
	})
	cmd.Example = "  ferry server resize db1 --flavor m1.large\n  ferry server confirm db1"
	requiredFlag(cmd, &flavorName, "flavor", "the new `FLAVOR`'s name or id")
	return cmd
}

func migrateCommand() *cobra.Command {
	var host string
	cmd := waiting("migrate SERVER", "Move a server to another host; then confirm or revert", func(s *session) error {
		return s.move(func(id string) (client.Request, error) { return s.api.Migrate(s.ctx, id, host) })
	})
	cmd.Example = "  ferry server migrate db1 --host host2\n  ferry server confirm db1"
	cmd.Flags().StringVar(&host, "host", "", "the destination `HOST` (default: the scheduler picks)")
	return cmd
}

func (s *session) move(ask func(serverID string) (client.Request, error)) error {
	id, err := s.act(ask)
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
