package operator

import (
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/client"
)

// DumpCommand is `ferry scheduler dump`.
func DumpCommand() *cobra.Command {
	var serverName, flavorName, imageName string
	cmd := command("dump", "Print the cloud as it is now, as a case for simulate", func(s *session) error {
		var options client.CaseOptions
		if serverName != "" {
			server, err := s.api.Server(s.ctx, serverName)
			if err != nil {
				return err
			}
			options.ServerID = server.ID
		}
		if flavorName != "" {
			flavor, err := s.api.Flavor(s.ctx, flavorName)
			if err != nil {
				return err
			}
			options.FlavorID = flavor.ID
		}
		if imageName != "" {
			image, err := s.api.Image(s.ctx, imageName)
			if err != nil {
				return err
			}
			options.ImageID = image.ID
		}
		written, err := s.api.SchedulerCase(s.ctx, options)
		if err == nil {
			err = writeJSON(s.out, written, "")
		}
		return err
	})
	cmd.Example = "  ferry scheduler dump --server db1 --flavor m1.large > case.json\n  ferry scheduler simulate case.json"
	flags := cmd.Flags()
	flags.StringVar(&serverName, "server", "", "make the request a move of this `SERVER`")
	flags.StringVar(&flavorName, "flavor", "", "make the request one for this `FLAVOR`")
	flags.StringVar(&imageName, "image", "", "make the request a new server of this `IMAGE`, and of --flavor")
	flags.String("os-cloud", "", "the `CLOUD` of clouds.yaml to use, in place of the OS_* variables")
	flags.StringP("format", "f", "json", "a case is always one line of JSON")
	return cmd
}
