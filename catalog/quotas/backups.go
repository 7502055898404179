package quotas

import (
	"cmp"

	"github.com/dustin/go-humanize"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

func countSnapshots(query *gorm.DB, projectID string) (count int64, err error) {
	err = query.Table("snapshots").Joins("JOIN servers ON servers.id = snapshots.server_id").
		Where("servers.project_id = ? AND servers.vm_state <> ?", projectID, cloud.Deleted).Count(&count).Error
	return count, err
}

// AdmitSnapshot locks the project's quota, and refuses one more snapshot if that would exceed it.
func AdmitSnapshot(tx *gorm.DB, projectID string) error {
	if err := Lock(tx, projectID); err != nil {
		return err
	}
	count, err := countSnapshots(tx, projectID)
	if err != nil {
		return err
	}
	return Allow(tx, Holder{ProjectID: projectID}, Snapshots, count+1)
}

type backupUsage struct{ Count, Bytes int64 }

func countBackups(query *gorm.DB, projectID string) (backupUsage, error) {
	return db.One[backupUsage](query.Table("backups").
		Where("project_id = ? AND status <> ?", projectID, backupdb.Failed).
		Select("COUNT(*) AS count, CAST(COALESCE(SUM(charged_bytes), 0) AS SIGNED) AS bytes"), nil)
}

// AdmitBackup locks the project's quota, and refuses one more backup if that would exceed it. A backup's size
// is known only at its end, so one is admitted while any room is left.
func AdmitBackup(tx *gorm.DB, projectID string) error {
	if err := Lock(tx, projectID); err != nil {
		return err
	}
	project := Holder{ProjectID: projectID}
	used, usedErr := countBackups(tx, projectID)
	limits, err := Limits(tx, project)
	if err := cmp.Or(usedErr, err); err != nil {
		return err
	}
	if limit := limits[BackupGiB]; limit != Unlimited && used.Bytes >= limit*cloud.GiB {
		return fault.New(fault.Forbidden, "Quota exceeded for %s: the project's backups take %s, and the limit is %d GiB.",
			BackupGiB, humanize.IBytes(uint64(used.Bytes)), limit)
	}
	return Allow(tx, project, Backups, used.Count+1)
}
