package operator

import (
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

func evacuateCommand() *cobra.Command {
	var options client.EvacuationOptions
	cmd := forServers("evacuate", "Restart servers whose host has been forced down, on others", func(s *session) error {
		return s.actAndShow(func(id string) (client.Request, error) { return s.api.Evacuate(s.ctx, id, options) })
	})
	cmd.Example = "  ferry host force-down host1\n  ferry server evacuate --filter host=host1"
	cmd.Flags().StringVar(&options.Host, "host", "", "the new `HOST` (default: the scheduler picks)")
	cmd.Flags().BoolVar(&options.LoseDisks, "lose-disks", false, "build it afresh from its image, with none of its data")
	return cmd
}

func removeHostCommand() *cobra.Command {
	return command("remove HOST", "Forget a host that has no servers and will not return, and its minion's key", func(s *session) error {
		return s.api.RemoveHost(s.ctx, s.args[0])
	})
}

func forceDownCommand() *cobra.Command {
	var undo bool
	cmd := command("force-down HOST", "Assert that a silent host is powered off, so that moves stop waiting for it", func(s *session) error {
		if err := s.api.ForceDown(s.ctx, s.args[0], !undo); err != nil {
			return err
		}
		return s.showHost()
	})
	cmd.Long = cmd.Short + ".\nMake sure first: if a guest still runs there, a second copy of it may be started elsewhere."
	cmd.Flags().BoolVar(&undo, "undo", false, "let the host be used again")
	return cmd
}
