package volumedb

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// IsLocal reports whether the data lies, or is to lie, in a file on a host.
func (l Location) IsLocal() bool { return l.Backend == cloud.LocalBackend }

// Bytes is the size as a guest sees it.
func (s *Stored) Bytes() int64 { return s.SizeGiB * cloud.GiB }

// InServer reports whether the volume lies among its server's files.
func (v *Volume) InServer() bool { return v.IsLocal() && v.Host == "" && v.AttachedAt != nil }

// HasData is false until the volume has been made, and while its data is left in a copy on a dead host.
func (v *Volume) HasData() bool { return v.Host != "" || v.Image != "" || v.InServer() }

// Noun is what to call it in a message.
func (v *Volume) Noun() string {
	if v.IsSnapshot {
		return "snapshot"
	}
	return "volume"
}

// AsVolume lets the code that handles a volume's data handle a snapshot's too.
func (s Snapshot) AsVolume() Volume { return Volume{Stored: s.Stored, IsSnapshot: true} }

// Find returns the volume or the snapshot that has an id. Given db.Locked, it locks the row.
func Find(query *gorm.DB, id string) (Volume, error) {
	query = query.Session(&gorm.Session{})
	volume, err := db.One[Volume](query.Where("id = ?", id), nil)
	if err != nil || volume.ID != "" {
		return volume, err
	}
	snapshot, err := db.One[Snapshot](query.Where("id = ?", id),
		fault.New(fault.NotFound, "Volume %s could not be found.", id))
	return snapshot.AsVolume(), err
}

// Update writes the named columns of a volume or a snapshot.
func Update(tx *gorm.DB, v *Volume, columns ...string) error {
	if v.IsSnapshot {
		return db.Update(tx, &Snapshot{Stored: v.Stored}, columns...)
	}
	return db.Update(tx, v, columns...)
}

// Delete removes the row of a volume or a snapshot.
func Delete(tx *gorm.DB, v *Volume) error {
	if v.IsSnapshot {
		return tx.Where("id = ?", v.ID).Delete(&Snapshot{}).Error
	}
	return tx.Where("id = ?", v.ID).Delete(&Volume{}).Error
}

// OfServer lists the volumes that a server has, or that are reserved for it.
func OfServer(query *gorm.DB, serverID string) ([]Volume, error) {
	return db.All[Volume](query.Where("server_id = ?", serverID).Order("ordinal"))
}

// HeldBy lists the ids of the snapshots and the volumes that some operations hold.
func HeldBy(query *gorm.DB, operationIDs ...int64) ([]string, error) {
	return idsWhere(query, "operation_id IN ?", operationIDs)
}

// CopiesOf lists the ids of the snapshots and the volumes that are still being made from one.
func CopiesOf(query *gorm.DB, id string) ([]string, error) {
	return idsWhere(query, "copying_from = ?", id)
}

func idsWhere(query *gorm.DB, condition string, value any) (ids []string, err error) {
	err = query.Raw("SELECT id FROM volume_snapshots WHERE "+condition+" UNION ALL SELECT id FROM volumes WHERE "+
		condition, value, value).Scan(&ids).Error
	return ids, err
}
