package rebuild

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// imageAfter returns the image that a rebuild leaves the server with. As in Nova, a boot volume is left as it is unless
// the request asks to reimage it, and then the image must be the volume's own.
func imageAfter(req *admission.Request, request wire.RebuildRequest) (cloud.Image, error) {
	image := request.Image
	if err := image.RequireFile(); err != nil {
		return image, err
	} else if image.Mappings() != "" {
		return image, fault.New(fault.Invalid,
			"Image %s has a %s, and a rebuild gives a server no new volumes.", image.ID, cloud.MappingsProperty)
	} else if !req.Server.Flavor.RootOnVolume {
		return image, nil
	}
	root, err := volumes.BootVolume(req.Tx, req.Server.ID)
	switch own := volumes.ImageOf(root.Stored); {
	case err != nil:
		return image, err
	case request.Reimage:
		return image.OnVolume(), volume.CheckReimage(req.Tx, root, image)
	case own.ID != image.ID:
		return image, fault.New(fault.Invalid, "Unable to rebuild with a different image for a volume-backed server. "+
			"From microversion 2.93 on, a rebuild replaces the data of the boot volume.")
	}
	// The volume's data stays, and so must the hardware that it has drivers for.
	image = req.Server.Image
	image.Properties, err = serverdb.Properties(req.Tx, image.PropertySet, image.Properties)
	return image, err
}

// withVolumesOf gives a new machine the volumes of the old one. They keep their devices unless the new image puts the
// disks on another bus. Their slots are chosen again, since the machine type may differ.
func withVolumesOf(old, fresh vm.Machine) vm.Machine {
	sameBus := cmp.Or(old.Hardware.DiskBus, "virtio") == fresh.Hardware.DiskBus
	for _, disk := range old.Volumes() {
		switch {
		case sameBus:
			disk.Device.Slot = ""
		case disk.Name == vm.RootDisk:
			disk.Device = fresh.RootAddress()
		default:
			disk.Device = fresh.NextVolumeAddress()
		}
		fresh = fresh.WithDisk(disk)
	}
	return fresh
}

// recordVolumes stores the devices that the volumes have in the new copy, and the boot volume's new data.
func (s *Service) recordVolumes(tx *gorm.DB, run *rebuildRun) error {
	r := &run.State
	if len(r.Fresh.Machine.Volumes()) == 0 {
		return nil
	}
	err := volume.EachOf(tx, run.Subject(), func(v *volumedb.Volume) error {
		disk, _ := r.Fresh.Machine.Disk(v.Disk)
		if device := "/dev/" + disk.Device.Target; disk.IsVolume() && device != v.Device {
			v.Device = device
			return volumedb.Update(tx, v, "device")
		}
		return nil
	})
	if err != nil || r.Reimage == nil {
		return err
	}
	return s.volumes.Reimaged(tx, run.Subject(), *r.Reimage)
}
