package volumes

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// MaxMetadata is the most keys in the metadata of a volume or a snapshot.
const MaxMetadata = 128

// Kind tells volumes from snapshots, for the changes that both take.
type Kind struct{ table, Noun string }

// The kinds.
var (
	Volumes   = Kind{"volumes", "Volume"}
	Snapshots = Kind{"volume_snapshots", "Snapshot"}
)

// Get reads what a volume and a snapshot have in common.
func (k Kind) Get(query *gorm.DB, caller cloud.Caller, id string) (volumedb.Stored, error) {
	return db.One[volumedb.Stored](visible(query.Table(k.table), caller).Where("id = ?", id),
		fault.New(fault.NotFound, "%s %s could not be found.", k.Noun, id))
}

// Edit runs change on a locked row, and writes only the named columns, since a conductor writes the others.
func (k Kind) Edit(
	ctx context.Context, database *db.DB, caller cloud.Caller, id string,
	change func(*volumedb.Stored) error, columns ...string,
) (row volumedb.Stored, err error) {
	err = database.Tx(ctx, func(tx *gorm.DB) error {
		if row, err = k.Get(db.Locked(tx), caller, id); err != nil {
			return err
		} else if err := change(&row); err != nil {
			return err
		}
		return db.Update(tx.Table(k.table), &row, columns...)
	})
	return row, err
}

// CheckLabels refuses a name, a description or metadata that could not be stored.
func CheckLabels(name, description *string, metadata map[string]string) error {
	if len(metadata) > MaxMetadata {
		return fault.New(fault.TooLarge, "That would make %d items of metadata; the limit is %d.",
			len(metadata), MaxMetadata)
	}
	return cmp.Or(cloud.CheckText("name", *cmp.Or(name, new("")), cloud.MaxNameLength),
		cloud.CheckText("description", *cmp.Or(description, new("")), cloud.MaxNameLength),
		cloud.CheckPairs("metadata", metadata))
}

// Relabel sets a status, if the present one is among from or from is empty. It is refused while an operation holds
// the row, because that would put its own status back. It never changes an attachment.
func Relabel(row *volumedb.Stored, to cloud.VolumeStatus, from ...cloud.VolumeStatus) error {
	if len(from) > 0 && !slices.Contains(from, row.Status) {
		return fault.New(fault.Invalid, "The status of %s is %s, but must be %s for that.", row.ID, row.Status, from[0])
	} else if row.OperationID != 0 {
		return fault.New(fault.Invalid, "The status of %s cannot be changed while it is %s: an operation is under way.",
			row.ID, row.Status)
	}
	row.Status = to
	return nil
}

func editVolume(
	ctx context.Context, database *db.DB, caller cloud.Caller, id string,
	change func(*volumedb.Volume) error, columns ...string,
) error {
	return database.Tx(ctx, func(tx *gorm.DB) error {
		volume, err := Get(db.Locked(tx), caller, id)
		if err != nil {
			return err
		} else if err := change(&volume); err != nil {
			return err
		}
		return db.Update(tx, &volume, columns...)
	})
}

func requireDetached(v *volumedb.Volume, what string) error {
	if v.ServerID != "" {
		return fault.New(fault.Invalid, "Volume %s cannot be %s: it is attached to instance %s.", v.ID, what, v.ServerID)
	}
	return nil
}

// Reserve marks an available volume as about to be attached, as os-reserve does.
func Reserve(ctx context.Context, database *db.DB, caller cloud.Caller, id string) error {
	return editVolume(ctx, database, caller, id, func(v *volumedb.Volume) error {
		return cmp.Or(requireDetached(v, "reserved"), Relabel(&v.Stored, cloud.VolumeAttaching, cloud.VolumeAvailable))
	}, "status")
}

// Unreserve undoes Reserve. As in Cinder, it leaves a volume that is not reserved as it is.
func Unreserve(ctx context.Context, database *db.DB, caller cloud.Caller, id string) error {
	return editVolume(ctx, database, caller, id, func(v *volumedb.Volume) error {
		if v.Status != cloud.VolumeAttaching && v.Status != cloud.VolumeReserved {
			return nil
		}
		return cmp.Or(requireDetached(v, "unreserved"), Relabel(&v.Stored, cloud.VolumeAvailable))
	}, "status")
}

// ReadOnlyKey is the key of the metadata under which Cinder shows the read-only flag.
const ReadOnlyKey = "readonly"

// SetReadOnly sets the flag of a detached volume.
func SetReadOnly(ctx context.Context, database *db.DB, caller cloud.Caller, id string, readOnly bool) error {
	return editVolume(ctx, database, caller, id, func(v *volumedb.Volume) error {
		v.ReadOnly = readOnly
		v.Metadata = With(v.Metadata, map[string]string{
			ReadOnlyKey: map[bool]string{true: "True", false: "False"}[readOnly],
		})
		return requireDetached(v, "made read-only or writable")
	}, "read_only", "metadata")
}

// With returns a new map with the pairs of both.
func With(old, more map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, old)
	maps.Copy(both, more)
	return both
}

// ReportSnapshot stores what a client says of a snapshot that an administrator has marked as being made or deleted.
func ReportSnapshot(
	ctx context.Context, database *db.DB, caller cloud.Caller, id string, status cloud.VolumeStatus, progress string,
) error {
	from := cloud.VolumeCreating
	if status == cloud.VolumeDeleting || status == cloud.VolumeErrorDeleting {
		from = cloud.VolumeDeleting
	}
	return database.Tx(ctx, func(tx *gorm.DB) error {
		snapshot, err := GetSnapshot(db.Locked(tx), caller, id)
		if err := cmp.Or(err, Relabel(&snapshot.Stored, status, from)); err != nil {
			return err
		}
		snapshot.Progress = cmp.Or(progress, snapshot.Progress)
		return db.Update(tx, &snapshot, "status", "progress")
	})
}

// SetDeleteOnTermination says whether an attached volume goes with its server. It locks the server first, as a
// delete does, so the delete sees either the old choice or the new.
func SetDeleteOnTermination(
	ctx context.Context, database *db.DB, caller cloud.Caller, serverID, volumeID string, deletes bool,
) error {
	return database.Tx(ctx, func(tx *gorm.DB) error {
		server, err := servers.Get(db.Locked(tx), caller, serverID)
		switch {
		case err != nil:
			return err
		case server.TaskState == cloud.Deleting:
			return fault.New(fault.Conflict, "Instance %s is being deleted.", serverID)
		case server.LockedBy != "" && !caller.Admin():
			return fault.New(fault.Conflict, "Instance %s is locked by its %s.", serverID, server.LockedBy)
		}
		volume, err := db.One[volumedb.Volume](db.Locked(tx).Where("id = ? AND server_id = ?", volumeID, serverID),
			NotAttached(serverID, volumeID))
		if err != nil {
			return err
		}
		volume.DeleteOnTermination = deletes
		return db.Update(tx, &volume, "delete_on_termination")
	})
}

// NotAttached is the error for a volume that a server does not have.
func NotAttached(serverID, volumeID string) error {
	return fault.New(fault.NotFound, "Instance %s is not attached to volume %s.", serverID, volumeID)
}
