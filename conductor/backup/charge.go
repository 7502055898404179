package backup

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
)

// A server's backups share their data. Each is charged to the quota for what it added to the store, and passes
// its charge on when it is deleted, because the next may still need that data. No backup is charged more than
// it would take alone.

func passChargeOn(tx *gorm.DB, deleted backupdb.Backup) error {
	if deleted.ChargedBytes == 0 {
		return nil
	}
	next, err := db.One[backupdb.Backup](db.Locked(tx).
		Where("server_id = ? AND created_at > ? AND status <> ?", deleted.ServerID, deleted.CreatedAt, backupdb.Failed).
		Order("created_at"), nil)
	if err != nil || next.ID == "" {
		return err
	}
	next.ChargedBytes += deleted.ChargedBytes
	if next.Status != backupdb.Creating {
		next.ChargedBytes = min(next.ChargedBytes, next.Contents.DataBytes)
	}
	return db.Update(tx, &next, "charged_bytes")
}

// recordContents completes the record of a backup, which may have been passed a charge while it was being made.
func recordContents(tx *gorm.DB, id string, c backupdb.Contents) error {
	backup, err := db.One[backupdb.Backup](db.Locked(tx).Where("id = ?", id), db.ErrNoRow)
	if err != nil {
		return err
	}
	backup.Status, backup.Contents = backupdb.Available, c
	backup.ChargedBytes = min(backup.ChargedBytes+c.BytesStored, c.DataBytes)
	return db.Update(tx, &backup, "status", "contents", "charged_bytes")
}
