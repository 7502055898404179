package server

import (
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

func evacuateCommand() *cobra.Command {
	var options client.EvacuationOptions
	cmd := multiServerCommand("evacuate", "Restart servers whose host has been forced down, on others",
		func(s *session.Session) error {
			return actAndShow(s, func(id string) (client.Request, error) { return s.API.Evacuate(s.Ctx, id, options) })
		})
	cmd.Example = "  ferry host force-down host1\n  ferry server evacuate --filter host=host1"
	cmd.Flags().StringVar(&options.Host, "host", "", "the new `HOST` (default: the scheduler picks)")
	cmd.Flags().BoolVar(&options.LoseDisks, "lose-disks", false, "build it afresh from its image, with none of its data")
	return cmd
}
