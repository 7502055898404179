package lifecycle

import (
	"cmp"

	"github.com/google/uuid"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/backupstore"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// requireRoot refuses a backup that has no disk to boot from.
func requireRoot(backup backupstore.Manifest) error {
	if root, _ := backup.Machine.Disk(vm.RootDisk); root.IsRemote() {
		return fault.New(fault.Invalid,
			"The backup's server boots from volume %s in Ceph, which no backup holds. Restore it over that server.",
			root.Volume.ID)
	}
	return nil
}

// withoutVolumes returns a backup's machine with only the disks that come from its flavor, and its root disk.
func withoutVolumes(machine vm.Machine) vm.Machine {
	for _, disk := range machine.Volumes() {
		if disk.Name != vm.RootDisk {
			machine = machine.WithoutDisk(disk.Name)
		}
	}
	return machine
}

// restoreVolumes stores a new volume for each that a backup holds, and adds them to a build. They get their data
// together with the server's other disks.
func (s *Service) restoreVolumes(
	req *admission.Request, backup backupstore.Manifest, state *buildState,
) (made []volumedb.Volume, _ error) {
	state.BackupVolumes = map[string]string{}
	for _, was := range backup.Description.Volumes {
		source, _ := backup.Machine.Disk(was.Disk)
		if !source.IsLocalVolume() || source.Volume.ID != was.ID {
			continue
		}
		// An extend that was cut short leaves a disk that is larger than its volume's record.
		was.SizeGiB = max(was.SizeGiB, cloud.WholeGiB(source.Bytes))
		v, err := s.insertRestored(req, was)
		if err != nil {
			return nil, err
		}
		disk := volume.DiskOf(&v)
		disk.Device = vm.DeviceAddress{Bus: source.Device.Bus, Target: source.Device.Target}
		if err := serverdb.PutVolumeDisk(req.Tx, &req.Server, disk); err != nil {
			return nil, err
		}
		state.Machine, state.BackupVolumes[disk.Name] = state.Machine.WithDisk(disk), was.Disk
		state.NewVolumes, made = append(state.NewVolumes, v.ID), append(made, v)
		state.Placement.Needs.DiskGiB += v.SizeGiB
	}
	if len(made) == 0 {
		return nil, nil
	}
	state.Placement.Require(state.Machine)
	return made, serverdb.SetHardware(req.Tx, req.Server.ID, state.Machine.Hardware)
}

func (s *Service) insertRestored(req *admission.Request, was wire.BackupVolume) (volumedb.Volume, error) {
	tx, server := req.Tx, &req.Server
	kind, err := volumes.TypeForVolume(db.Locked(tx), req.Caller, was.TypeID)
	if fault.Is(err, fault.NotFound) || err == nil && kind.Backend != cloud.LocalBackend {
		kind, err = volumes.TypeForVolume(db.Locked(tx), req.Caller, volumedb.LocalTypeID)
	}
	if err := cmp.Or(fault.AsInvalid(err), quotas.AdmitVolume(tx, server.ProjectID, kind.ID, was.SizeGiB)); err != nil {
		return volumedb.Volume{}, err
	}
	attachment := volumedb.Attachment{
		ServerID: server.ID, AttachmentID: uuid.NewString(), Disk: vm.RootDisk, Device: was.Device, Tag: was.Tag,
		DeleteOnTermination: was.DeleteOnTermination,
	}
	if was.Disk != vm.RootDisk {
		attachment.Disk = vm.VolumeDisk(attachment.AttachmentID)
	}
	v := volumedb.Volume{Attachment: attachment, Stored: volumedb.Stored{
		ID: uuid.NewString(), ProjectID: server.ProjectID, UserID: server.UserID, Name: was.Name,
		Description: was.Description, Metadata: was.Metadata, SizeGiB: was.SizeGiB, TypeID: kind.ID,
		Zone: s.cfg.Scheduler.DefaultZone, Status: cloud.VolumeCreating, Location: volumedb.Location{Backend: kind.Backend},
		ImageMetadata: was.ImageMetadata, Bootable: was.Bootable,
	}}
	return v, tx.Create(&v).Error
}
