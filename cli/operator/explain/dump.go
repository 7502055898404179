package explain

import (
	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// DumpCommand is `ferry scheduler dump`.
func DumpCommand() *cobra.Command {
	var serverName, flavorName, imageName string
	cmd := session.Command("dump", "Print the cloud as it is now, as a case for simulate",
		func(s *session.Session) error {
			var options client.CaseOptions
			if serverName != "" {
				server, err := s.API.Server(s.Ctx, serverName)
				if err != nil {
					return err
				}
				options.ServerID = server.ID
			}
			if flavorName != "" {
				flavor, err := s.API.Flavor(s.Ctx, flavorName)
				if err != nil {
					return err
				}
				options.FlavorID = flavor.ID
			}
			if imageName != "" {
				image, err := s.API.Image(s.Ctx, imageName)
				if err != nil {
					return err
				}
				options.ImageID = image.ID
			}
			written, err := s.API.SchedulerCase(s.Ctx, options)
			if err == nil {
				err = output.WriteJSON(s.Out, written, "")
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
