package lifecycle

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

func newVolumeOf(caller cloud.Caller, device wire.BlockDevice) wire.NewVolume {
	return wire.NewVolume{
		VolumeRequest: wire.VolumeRequest{Caller: caller, ID: uuid.NewString()},
		SizeGiB:       device.SizeGiB, Type: device.Type, Image: device.Image, SnapshotID: device.SnapshotID,
	}
}

// imageOf returns the image that decides a new server's hardware and demands. For a boot volume that is the one in its
// image metadata, unless the request's image is a record of snapshots or the volume has none.
func (s *Service) imageOf(read *gorm.DB, r wire.NewServer) (_ cloud.Image, err error) {
	boot := r.BootDevice()
	if boot == nil {
		return r.Image, r.Image.RequireFile()
	}
	var root volumedb.Volume
	if boot.VolumeID != "" {
		root, err = volumes.Get(read, r.Caller, boot.VolumeID)
	} else {
		root, err = s.volumes.Draft(read, newVolumeOf(r.Caller, *boot))
	}
	if err == nil && !root.Bootable && boot.SnapshotID != "" {
		// As in Nova, it is enough that the snapshot's volume has been marked since.
		root.Bootable, err = db.Exists[volumedb.Volume](read.
			Where("bootable AND id IN (SELECT volume_id FROM volume_snapshots WHERE id = ?)", boot.SnapshotID))
	}
	if err != nil {
		return cloud.Image{}, fault.AsInvalid(err)
	} else if !root.Bootable && boot.VolumeID+boot.SnapshotID != "" {
		return cloud.Image{}, fault.New(fault.Invalid,
			"Block device %s is not bootable. A volume is if it was made from an image, or has been marked so.",
			boot.VolumeID+boot.SnapshotID)
	}
	image := volumes.ImageOf(root.Stored)
	if r.Image.ID != "" && (r.Image.Base.SHA256 == "" || len(root.ImageMetadata) == 0) {
		image = r.Image
	}
	image = image.OnVolume()
	if boot.Bus != "" {
		withBus := map[string]string{}
		maps.Copy(withBus, image.Properties)
		withBus["hw_disk_bus"], image.Properties = boot.Bus, withBus
	}
	return image, nil
}

// reserveVolumes ties a new server's volumes to it, and adds them to its hardware. It returns them for the build to
// hold.
func (s *Service) reserveVolumes(
	req *admission.Request, devices []wire.BlockDevice, state *buildState,
) (reserved []volumedb.Volume, err error) {
	// A device whose name is given comes before those that take the first free one.
	rank := func(d wire.BlockDevice) int { return slices.Index([]bool{d.Boot, d.Device != "", true}, true) }
	devices = slices.SortedStableFunc(slices.Values(devices), func(a, b wire.BlockDevice) int {
		return rank(a) - rank(b)
	})
	for _, device := range devices {
		v, err := s.findOrInsert(req, device)
		if err != nil {
			return nil, fault.AsInvalid(err)
		}
		wanted := volumedb.Attachment{
			Device: device.Device, Tag: device.Tag, DeleteOnTermination: device.DeleteOnTermination,
		}
		if device.Boot {
			wanted.Disk = vm.RootDisk
			// The volume's row takes the place of the one that the flavor gave.
			if err := serverdb.DeleteVolumeDisk(req.Tx, vm.DiskID(req.Server.ID, vm.RootDisk)); err != nil {
				return nil, err
			}
		}
		disk, err := volume.Reserve(req.Tx, &v, req.Server.ID, state.Machine, wanted)
		if err != nil {
			return nil, err
		} else if bus := disk.Device.Bus; !strings.EqualFold(cmp.Or(device.Bus, bus), bus) {
			return nil, fault.New(fault.Invalid,
				"The disk_bus %q is not supported here: the instance's volumes are on %s, which follows from its root disk.",
				device.Bus, bus)
		}
		if err := serverdb.PutVolumeDisk(req.Tx, &req.Server, disk); err != nil {
			return nil, err
		}
		if device.VolumeID == "" {
			state.NewVolumes = append(state.NewVolumes, v.ID)
		}
		state.Machine, reserved = state.Machine.WithDisk(disk), append(reserved, v)
	}
	state.Placement.Require(state.Machine)
	return reserved, volume.KeepToZone(&state.Placement, reserved)
}

func (s *Service) findOrInsert(req *admission.Request, device wire.BlockDevice) (volumedb.Volume, error) {
	if device.VolumeID == "" {
		v, err := s.volumes.Insert(req.Tx, newVolumeOf(req.Caller, device))
		if err != nil || !device.Boot || v.Bootable {
			return v, err
		}
		v.Bootable = true
		return v, volumedb.Update(req.Tx, &v, "bootable")
	}
	v, err := volumes.Get(db.Locked(req.Tx), req.Caller, device.VolumeID)
	if err != nil {
		return v, err
	} else if cmp.Or(device.SizeGiB, v.SizeGiB) != v.SizeGiB {
		return v, fault.New(fault.Invalid, "Volume %s has %d GiB, and volume_size asks for %d. Extend it first.",
			v.ID, v.SizeGiB, device.SizeGiB)
	}
	err = volume.RequireAttachable(req.Tx, &v)
	v.Status = cloud.VolumeReserved
	return v, err
}
