package volume

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// sources are the names or ids that a new volume's flags give.
type sources struct{ image, snapshot, volume, near string }

func (from sources) resolve(s *session.Session, options *client.VolumeOptions) error {
	var errs []error
	if from.image != "" {
		image, err := s.API.Image(s.Ctx, from.image)
		options.ImageID, errs = image.ID, append(errs, err)
	}
	if from.snapshot != "" {
		snapshot, err := s.API.VolumeSnapshot(s.Ctx, from.snapshot)
		options.SnapshotID, errs = snapshot.ID, append(errs, err)
	}
	if from.volume != "" {
		volume, err := s.API.Volume(s.Ctx, from.volume)
		options.SourceID, errs = volume.ID, append(errs, err)
	}
	if from.near != "" {
		server, err := s.API.Server(s.Ctx, from.near)
		options.NearServerID, errs = server.ID, append(errs, err)
	}
	return errors.Join(errs...)
}

func createCommand() *cobra.Command {
	var options client.VolumeOptions
	var from sources
	var properties []string
	cmd := session.WaitingCommand("create NAME", "Make a volume, empty or from an image, a snapshot or another volume",
		func(s *session.Session) (err error) {
			options.Name = s.Args[0]
			if s.Flags.Changed("size") && options.SizeGiB < 1 {
				return errors.New("--size must be at least 1")
			} else if options.Metadata, err = session.ParseKeyValues(properties); err != nil {
				return err
			} else if err := from.resolve(s, &options); err != nil {
				return err
			}
			request, err := s.API.CreateVolume(s.Ctx, options)
			if err := await(s, request, err); err != nil {
				return err
			}
			return show(s, request.VolumeID)
		})
	flags := cmd.Flags()
	flags.Int64Var(&options.SizeGiB, "size", 0, "its size in `GIB` (default: that of its source)")
	flags.StringVar(&options.Type, "type", "", "its `TYPE` (default: that of its source, or local)")
	flags.StringVar(&options.Zone, "zone", "", "the availability `ZONE` that it must stay in")
	flags.StringVar(&options.Description, "description", "", "a `TEXT` to keep with it")
	flags.StringArrayVar(&properties, "property", nil, "an item of metadata, as `KEY=VALUE`; may be repeated")
	flags.StringVar(&from.image, "image", "", "fill it from an `IMAGE`")
	flags.StringVar(&from.snapshot, "snapshot", "", "fill it from a `SNAPSHOT` of a volume")
	flags.StringVar(&from.volume, "source", "", "fill it from another `VOLUME`")
	flags.StringVar(&from.near, "near", "", "make it on the host of a `SERVER`, so that an attach copies nothing")
	cmd.MarkFlagsMutuallyExclusive("image", "snapshot", "source")
	cmd.MarkFlagsOneRequired("size", "image", "snapshot", "source")
	return cmd
}

func deleteCommand() *cobra.Command {
	var cascade bool
	cmd := deletingCommand("delete VOLUME...", "Delete volumes that are not attached", "volume",
		func(s *session.Session, nameOrID string) (string, error) {
			volume, err := s.API.Volume(s.Ctx, nameOrID)
			return volume.ID, err
		},
		func(s *session.Session, id string) (client.Request, error) {
			return s.API.DeleteVolume(s.Ctx, id, cascade)
		})
	cmd.Flags().BoolVar(&cascade, "cascade", false, "delete their snapshots too")
	return cmd
}

func attachCommand() *cobra.Command {
	var options client.AttachOptions
	cmd := actionCommand("attach VOLUME SERVER", "Give a server a volume, which is brought to its host first",
		func(s *session.Session, v client.Volume) (client.Request, error) {
			server, err := s.API.Server(s.Ctx, s.Args[1])
			if err != nil {
				return client.Request{}, err
			}
			return s.API.AttachVolume(s.Ctx, server.ID, v.ID, options)
		})
	cmd.Flags().StringVar(&options.Device, "device", "", "its `NAME`, such as /dev/vdb (default: the first that is free)")
	cmd.Flags().BoolVar(&options.DeleteOnTermination, "delete-on-termination", false, "delete it with the server")
	return cmd
}

func detachCommand() *cobra.Command {
	var force bool
	cmd := actionCommand("detach VOLUME", "Take a volume from its server; unmount it first",
		func(s *session.Session, v client.Volume) (client.Request, error) {
			if v.ServerID == "" {
				return client.Request{}, fmt.Errorf("the volume %s is not attached", s.Args[0])
			}
			return s.API.DetachVolume(s.Ctx, v.ServerID, v.ID, force)
		})
	cmd.Flags().BoolVar(&force, "force", false, "do without a host that has been forced down (for administrators)")
	return cmd
}

func extendCommand() *cobra.Command {
	var sizeGiB int64
	cmd := actionCommand("extend VOLUME", "Make a volume larger, attached or not",
		func(s *session.Session, v client.Volume) (client.Request, error) {
			return s.API.ExtendVolume(s.Ctx, v.ID, sizeGiB)
		})
	cmd.Flags().Int64Var(&sizeGiB, "size", 0, "its new size in `GIB`")
	_ = cmd.MarkFlagRequired("size") // This fails only for a flag that does not exist.
	return cmd
}

func retypeCommand() *cobra.Command {
	var volumeType string
	cmd := actionCommand("retype VOLUME", "Give a volume another type, and move its data to that type's backend",
		func(s *session.Session, v client.Volume) (client.Request, error) {
			return s.API.RetypeVolume(s.Ctx, v.ID, volumeType)
		})
	session.RequiredFlag(cmd, &volumeType, "type", "its new `TYPE`")
	return cmd
}

func moveCommand() *cobra.Command {
	var move client.VolumeMove
	cmd := actionCommand("move VOLUME", "Take a detached local volume to another host (for administrators)",
		func(s *session.Session, v client.Volume) (client.Request, error) {
			return s.API.MoveVolume(s.Ctx, v.ID, move)
		})
	cmd.Flags().StringVar(&move.Host, "host", "", "the `HOST` to go to (default: any other with room)")
	return cmd
}

func uploadCommand() *cobra.Command {
	var format string
	var force bool
	cmd := session.WaitingCommand("upload VOLUME NAME", "Make an image of a volume", func(s *session.Session) error {
		volume, err := s.API.Volume(s.Ctx, s.Args[0])
		if err != nil {
			return err
		}
		id, request, err := s.API.SaveVolumeImage(s.Ctx, volume.ID, s.Args[1], format, force)
		if err := await(s, request, err); err != nil {
			return err
		}
		image, err := s.API.Image(s.Ctx, id)
		if err != nil {
			return err
		}
		return s.Print(image, output.Table{{"id", image.ID}, {"name", image.Name}})
	})
	cmd.Flags().StringVar(&format, "disk-format", "qcow2", "qcow2 or raw")
	cmd.Flags().BoolVar(&force, "force", false, "allow a volume that is attached")
	return cmd
}
