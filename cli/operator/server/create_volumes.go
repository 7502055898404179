package server

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// volumeFlags give a new server its volumes.
type volumeFlags struct {
	others              []string
	boot, volumeType    string
	bootGiB             int64
	deleteOnTermination bool
	cmd                 *cobra.Command
}

func (f *volumeFlags) addTo(cmd *cobra.Command) {
	f.cmd = cmd
	flags := cmd.Flags()
	flags.StringArrayVar(&f.others, "volume", nil, "attach this `VOLUME`; repeat for more")
	flags.StringVar(&f.boot, "boot-volume", "", "boot from this `VOLUME`, in place of an image")
	flags.Int64Var(&f.bootGiB, "boot-from-volume", 0, "boot from a new volume of the image, of this `SIZE` in GiB")
	flags.StringVar(&f.volumeType, "volume-type", "", "the `TYPE` of that new volume (default: local)")
	flags.BoolVar(&f.deleteOnTermination, "delete-on-termination", false, "delete the boot volume with the server")
	cmd.MarkFlagsOneRequired("image", "boot-volume")
	cmd.MarkFlagsMutuallyExclusive("image", "boot-volume")
	cmd.MarkFlagsMutuallyExclusive("boot-from-volume", "boot-volume")
	for _, name := range []string{"volume", "boot-volume", "boot-from-volume"} {
		cmd.MarkFlagsMutuallyExclusive("dry-run", name)
	}
}

func (f *volumeFlags) read(s *session.Session, imageID string) (devices []client.BlockDevice, err error) {
	boot := client.BlockDevice{Boot: true, DeleteOnTermination: f.deleteOnTermination}
	switch {
	case f.cmd.Flags().Changed("boot-from-volume") && f.bootGiB < 1:
		return nil, errors.New("--boot-from-volume needs a size of at least 1 GiB")
	case f.bootGiB > 0:
		boot.ImageID, boot.SizeGiB, boot.Type = imageID, f.bootGiB, f.volumeType
		devices = append(devices, boot)
	case f.volumeType != "":
		return nil, errors.New("--volume-type is for the new volume of --boot-from-volume")
	case f.boot != "":
		volume, err := s.API.Volume(s.Ctx, f.boot)
		if err != nil {
			return nil, err
		}
		boot.VolumeID = volume.ID
		devices = append(devices, boot)
	case f.deleteOnTermination:
		return nil, errors.New("--delete-on-termination is for the volume of --boot-volume or --boot-from-volume")
	}
	for _, nameOrID := range f.others {
		volume, err := s.API.Volume(s.Ctx, nameOrID)
		if err != nil {
			return nil, err
		}
		devices = append(devices, client.BlockDevice{VolumeID: volume.ID})
	}
	return devices, nil
}
