package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/internal/cloud"
)

// rebuildCommands returns the commands that rebuild, rescue and shelve servers.
func rebuildCommands() []*cobra.Command {
	plain := func(name string, action cloud.Action, short string) *cobra.Command {
		return actionCommand(name, short, func(api *client.Client, ctx context.Context, id string) (client.Request, error) {
			return api.Act(ctx, id, string(action))
		})
	}
	return []*cobra.Command{
		rebuildCommand(), rescueCommand(), unshelveCommand(),
		plain("unrescue", cloud.ActionUnrescue, "Boot rescued servers from their own disks again"),
		plain("shelve", cloud.ActionShelve, "Stop servers, keep their disks as images, and free their hosts"),
		plain("offload", cloud.ActionOffload, "Free the hosts of shelved servers that still have one"),
	}
}

func rebuildCommand() *cobra.Command {
	var options client.RebuildOptions
	var image, userData string
	var yes bool
	cmd := session.WaitingCommand("rebuild SERVER",
		"Give a server new disks from an image", func(s *session.Session) error {
			server, serverErr := s.API.Server(s.Ctx, s.Args[0])
			data, err := readFile(s, "--user-data", userData, maxUserData)
			if err := errors.Join(serverErr, err); err != nil {
				return err
			}
			options.UserData = data
			options.ImageID, err = imageIDOr(s, image, server.ImageID)
			lost := map[bool]string{true: "root disk", false: "disks"}[options.PreserveEphemeral]
			if server.ImageID == "" && len(server.VolumeIDs) > 0 {
				options.ReimageBootVolume = true
				lost = map[bool]string{true: "boot volume", false: "boot volume and the disks"}[options.PreserveEphemeral]
			}
			if err == nil && options.ImageID == "" {
				err = fmt.Errorf("%s has no image of its own: name one with --image", output.Printable(server.Name))
			}
			if err == nil && !yes {
				err = s.Confirm(fmt.Sprintf("Delete all that is on the %s of %s?", lost, output.Printable(server.Name)))
			}
			if err != nil {
				return err
			}
			request, err := s.API.Rebuild(s.Ctx, server.ID, options)
			if err := await(s, request, err); err != nil {
				return err
			}
			return showServer(s, server.ID)
		})
	cmd.Example = "  ferry server rebuild db1 --image debian --preserve-ephemeral"
	flags := cmd.Flags()
	flags.StringVar(&image, "image", "", "the new `IMAGE` (default: the server's own)")
	flags.BoolVar(&options.PreserveEphemeral, "preserve-ephemeral", false, "keep the ephemeral disk")
	flags.StringVar(&options.Name, "name", "", "the server's new `NAME`")
	flags.StringVar(&options.KeyName, "key-name", "", "the `KEYPAIR` that may log in (default: the server's own)")
	flags.StringVar(&userData, "user-data", "",
		"a `FILE` for cloud-init, in place of the server's; - reads standard input")
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask first")
	return cmd
}

// imageIDOr looks an image up by its name or id, and returns fallback if none is given.
func imageIDOr(s *session.Session, nameOrID, fallback string) (string, error) {
	if nameOrID == "" {
		return fallback, nil
	}
	image, err := s.API.Image(s.Ctx, nameOrID)
	return image.ID, err
}

func rescueCommand() *cobra.Command {
	var image string
	cmd := multiServerCommand("rescue", "Boot servers from a rescue image, with their own disks attached",
		func(s *session.Session) error {
			imageID, err := imageIDOr(s, image, "")
			if err != nil {
				return err
			}
			return actAndShow(s, func(id string) (client.Request, error) { return s.API.Rescue(s.Ctx, id, imageID) })
		})
	cmd.Example = "  ferry server rescue db1\n  ferry server unrescue db1"
	cmd.Flags().StringVar(&image, "image", "", "the `IMAGE` to boot (default: the server's own)")
	return cmd
}

func unshelveCommand() *cobra.Command {
	var options client.UnshelveOptions
	cmd := actionCommand("unshelve", "Start shelved servers again",
		func(api *client.Client, ctx context.Context, id string) (client.Request, error) {
			return api.Unshelve(ctx, id, options)
		})
	cmd.Flags().StringVar(&options.Zone, "zone", "", "pin it to this `ZONE` (default: it goes back to the one it was in)")
	cmd.Flags().BoolVar(&options.AnyZone, "any-zone", false, "lift its pin, and let it go to any zone")
	cmd.Flags().StringVar(&options.Host, "host", "", "the new `HOST` (default: the scheduler picks)")
	cmd.MarkFlagsMutuallyExclusive("zone", "any-zone")
	return cmd
}
