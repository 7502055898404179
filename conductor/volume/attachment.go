package volume

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
)

// Reserve ties a locked volume to a server, and returns the disk that it is to be. machine must have the server's
// other volumes. wanted.Disk is vm.RootDisk for a boot volume and otherwise "", and wanted.Device may be "". The
// caller holds the volume, and stores the disk with serverdb.PutVolumeDisk or Attached.
func Reserve(
	tx *gorm.DB, v *volumedb.Volume, serverID string, machine vm.Machine, wanted volumedb.Attachment,
) (vm.Disk, error) {
	switch {
	case v.ServerID != "":
		return vm.Disk{}, refuse(fault.Invalid, v, "attach",
			"it is already attached to instance %s, and multi-attach is not supported", v.ServerID)
	case v.ReadOnly && v.IsLocal():
		return vm.Disk{}, refuse(fault.Invalid, v, "attach", "it is read-only, which only a volume in Ceph can be")
	case len(machine.Volumes()) >= vm.MaxVolumes:
		return vm.Disk{}, refuse(fault.Forbidden, v, "attach",
			"instance %s has %d volumes, which is the limit", serverID, vm.MaxVolumes)
	}
	address, err := addressFor(v, machine, wanted)
	if err != nil {
		return vm.Disk{}, err
	}
	wanted.ServerID, wanted.AttachmentID, wanted.AttachedAt = serverID, uuid.NewString(), nil
	wanted.Disk, wanted.Device = cmp.Or(wanted.Disk, vm.VolumeDisk(wanted.AttachmentID)), "/dev/"+address.Target
	v.Attachment = wanted
	disk := DiskOf(v)
	disk.Device = address
	return disk, volumedb.Update(tx, v, attachmentColumns...)
}

var attachmentColumns = []string{
	"server_id", "attachment_id", "disk", "device", "tag", "delete_on_termination", "attached_at",
}

// RequireAttachable makes the checks that Reserve leaves out because a volume from Insert would not pass them.
func RequireAttachable(tx *gorm.DB, v *volumedb.Volume) error {
	if v.ServerID != "" {
		return nil // Reserve refuses it, whatever its status.
	}
	// A client may reserve a volume through Cinder's API before it attaches it.
	err := RequireStatus(v, "attach", cloud.VolumeAvailable, cloud.VolumeReserved, cloud.VolumeAttaching)
	if err != nil {
		return err
	}
	return RequireIdle(tx, v, "attach")
}

// RequireZone refuses a server's zone if the volume's owner has named another.
func RequireZone(v *volumedb.Volume, zone string) error {
	if v.ZoneRequested && zone != v.Zone {
		return refuse(fault.Invalid, v, "attach",
			"it was made for the availability zone %s, and the instance is in %s", v.Zone, zone)
	}
	return nil
}

func addressFor(v *volumedb.Volume, machine vm.Machine, wanted volumedb.Attachment) (vm.DeviceAddress, error) {
	target := strings.TrimPrefix(wanted.Device, "/dev/")
	if wanted.Disk == vm.RootDisk {
		address := machine.RootAddress()
		if target != "" && target != address.Target {
			return address, refuse(fault.Invalid, v, "attach", "a boot volume is /dev/%s, and not %s",
				address.Target, wanted.Device)
		}
		return address, nil
	}
	first := machine.NextVolumeAddress()
	if target == "" {
		return first, nil
	}
	prefix := first.Target[:2]
	// Clients that were written for Xen use its names on every cloud, and Nova reads them as those of the guest's bus.
	if letter, ofXen := strings.CutPrefix(target, "xvd"); ofXen {
		target = prefix + letter
	}
	if len(target) != 3 || target[:2] != prefix || target[2] < 'a' || target[2] > 'z' {
		return first, refuse(fault.Invalid, v, "attach", "the instance's volumes are /dev/%sb to /dev/%[1]sz, and not %q",
			prefix, wanted.Device)
	}
	// The free targets come in order, so the wanted one is taken if they pass it by.
	for next := first; len(next.Target) == len(target); next = machine.NextVolumeAddress() {
		if next.Target == target {
			return next, nil
		}
		machine = machine.WithDisk(vm.Disk{Name: next.Target, Device: next})
	}
	return first, refuse(fault.Conflict, v, "attach", "the device /dev/%s is in use", target)
}

// Attached records that a server has a reserved volume which stays where it is: in Ceph, or on a host while the
// server is offloaded.
func Attached(tx *gorm.DB, v *volumedb.Volume) error {
	v.AttachedAt = cmp.Or(v.AttachedAt, new(db.Now()))
	return volumedb.Update(tx, v, "attached_at")
}

// Linked records that a server's host has taken a volume of either type into the server's copy. A local one now lies
// among the server's files: its size moves into the server's flavor and claim, and a cleanup drops its own copy. Both
// rows must be locked, and server.Host must be that host.
func (s *Service) Linked(tx *gorm.DB, server *serverdb.Server, v *volumedb.Volume) error {
	own := v.Location
	if !own.IsLocal() || v.InServer() {
		return Attached(tx, v)
	}
	v.Host, v.Copy, v.AttachedAt = "", "", cmp.Or(v.AttachedAt, new(db.Now()))
	return cmp.Or(volumedb.Update(tx, v, "host", "copy", "attached_at"), dropClaim(tx, v.ID, own.Host),
		Charge(tx, server), s.Drop(tx, v, own))
}

// Released records that wire.ReleaseVolume has given a local volume the copy that PlanCopy chose. The volume is still
// attached. Both rows must be locked.
func (s *Service) Released(tx *gorm.DB, server *serverdb.Server, v *volumedb.Volume) error {
	if v.Next.Copy == "" {
		return nil
	}
	return cmp.Or(s.UseNext(tx, v), Charge(tx, server))
}

// Free ends a locked volume's attachment, and takes the disk out of the server's hardware. A local volume must have
// been Released. It leaves the hold and the status to Release.
func Free(tx *gorm.DB, v *volumedb.Volume) error {
	if v.InServer() {
		return fmt.Errorf("volume %s still lies among the files of server %s", v.ID, v.ServerID)
	}
	attachmentID := v.AttachmentID
	v.Attachment = volumedb.Attachment{}
	return cmp.Or(serverdb.DeleteVolumeDisk(tx, attachmentID), volumedb.Update(tx, v, attachmentColumns...))
}

// LeaveIn detaches a local volume whose data is in a server's copy that cannot be reached. The volume is in error
// until its data is recovered. The caller then calls Charge, unless it sets the server's flavor itself.
func LeaveIn(tx *gorm.DB, v *volumedb.Volume, host, copyID string, cause *fault.Error) error {
	v.LeftIn, v.AttachedAt = &volumedb.LeftIn{Host: host, ServerID: v.ServerID, Copy: copyID, Disk: v.Disk}, nil
	return cmp.Or(Free(tx, v), volumedb.Update(tx, v, "left_in"), letGo(tx, v, cloud.VolumeError, cause))
}

// Charge makes a locked server's flavor and its guest's claim follow the volumes that lie among its files. It checks
// no room, since the volumes had claims of their own.
func Charge(tx *gorm.DB, server *serverdb.Server) error {
	var gib int64
	err := tx.Model(&volumedb.Volume{}).Select("CAST(COALESCE(SUM(size_gib), 0) AS SIGNED)").
		Where("server_id = ? AND backend = ? AND host = '' AND attached_at IS NOT NULL", server.ID, cloud.LocalBackend).
		Scan(&gib).Error
	if err != nil || gib == server.Flavor.VolumeGiB {
		return err
	}
	server.Flavor.VolumeGiB = gib
	err = db.Update(tx, server, "flavor")
	// A delete gives the claim up when the host has answered, and must not get it back.
	if err != nil || server.Host == "" || server.TaskState == cloud.Deleting || server.VMState == cloud.Deleted {
		return err
	}
	return ledger.Set(tx, guestClaim(server))
}

func guestClaim(server *serverdb.Server) ledger.Claim {
	return ledger.Claim{ServerID: server.ID, Host: server.Host, Holds: server.Flavor.Needs(server.Image.Base)}
}
