package volume

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
)

// These are the changes with which the doctor makes a locked volume's row say what the hosts have. None deletes data
// that might be the only copy.

// SettledStatus is the status that follows from the row of a volume which no operation holds.
func SettledStatus(v *volumedb.Volume) cloud.VolumeStatus { return settledStatus(v) }

// Abandon is Release for an operation whose outcome is unknown. It forgets the planned copy and does not drop it,
// since that may have become the volume's only data.
func Abandon(tx *gorm.DB, v *volumedb.Volume, cause *fault.Error) error {
	v.Next, v.NextSent = volumedb.Location{}, false
	return cmp.Or(volumedb.Update(tx, v, nextColumns...), dropOtherClaims(tx, v), letGo(tx, v, settledStatus(v), cause))
}

// Relocate records where the data of a volume lies outside any server, when it is not where the row says.
func (s *Service) Relocate(tx *gorm.DB, v *volumedb.Volume, at volumedb.Location) error {
	v.Location, v.LeftIn = at, nil
	if err := s.followBackend(tx, v); err != nil {
		return err
	}
	return cmp.Or(volumedb.Update(tx, v, "backend", "host", "copy", "image", "left_in", "type_id", "zone"),
		SetClaim(tx, v), letGo(tx, v, settledStatus(v), nil))
}

// followBackend gives a volume a type of its backend, and the zone of its host.
func (s *Service) followBackend(tx *gorm.DB, v *volumedb.Volume) error {
	fits, err := db.Exists[volumedb.Type](tx.Where("id = ? AND backend = ?", v.TypeID, v.Backend))
	if !fits && v.IsLocal() {
		v.TypeID = volumedb.LocalTypeID
	} else if !fits {
		v.TypeID = volumedb.RBDTypeID
	}
	return cmp.Or(err, s.followZone(tx, v, v.Host))
}

// SetClaim gives a volume the claim that follows from its row, and no other.
func SetClaim(tx *gorm.DB, v *volumedb.Volume) error {
	if err := dropOtherClaims(tx, v); err != nil || v.Host == "" {
		return err
	}
	return ledger.Set(tx, claimOf(v, v.Host))
}

// RecordAttachment records that a server's guest has a disk. If v has no ID, it stores a row for the volume in the
// server's project. A local volume's own copy is left for the doctor to report.
func (s *Service) RecordAttachment(tx *gorm.DB, server *serverdb.Server, v *volumedb.Volume, disk vm.Disk) error {
	stored, reserved := v.ID != "", v.AttachmentID
	if !stored {
		v.ID, v.ProjectID, v.UserID, v.Generation = disk.Volume.ID, server.ProjectID, server.UserID, db.Now().UnixMilli()
		v.Bootable, v.ReadOnly, v.Zone = disk.Name == vm.RootDisk, disk.Volume.ReadOnly, s.cfg.Scheduler.DefaultZone
	}
	if reserved != disk.ID {
		v.Attachment = volumedb.Attachment{}
	}
	v.Location, v.LeftIn = volumedb.Location{Backend: disk.Volume.Backend, Image: disk.Volume.Image}, nil
	v.SizeGiB, v.Status, v.Fault = max(v.SizeGiB, cloud.WholeGiB(disk.Bytes)), cloud.VolumeInUse, nil
	v.ServerID, v.AttachmentID, v.Disk, v.Device = server.ID, disk.ID, disk.Name, "/dev/"+disk.Device.Target
	v.AttachedAt = cmp.Or(v.AttachedAt, new(db.Now()))
	if err := cmp.Or(s.followBackend(tx, v), s.followZone(tx, v, server.Host)); err != nil {
		return err
	}
	var err error
	if stored {
		err = volumedb.Update(tx, v, slices.Concat(attachmentColumns, []string{
			"backend", "host", "copy", "image", "left_in", "type_id", "zone", "size_gib", "status", "fault",
		})...)
	} else {
		err = tx.Create(v).Error
	}
	return cmp.Or(err, serverdb.DeleteVolumeDisk(tx, reserved), serverdb.PutVolumeDisk(tx, server, disk),
		SetClaim(tx, v), Charge(tx, server))
}
