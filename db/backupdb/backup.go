// Package backupdb owns the tables of backups and their schedules. Not for import by other programs.
package backupdb

import (
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
)

// Status is the state of a backup. The values are stored and shown.
type Status string

// The states of a backup.
const (
	Creating  Status = "creating"
	Available Status = "available"
	// Failed is for a backup that was never finished.
	Failed Status = "failed"
	// Damaged is for a backup that failed its last verification, and Missing for one that the store no longer
	// lists.
	Damaged  Status = "damaged"
	Missing  Status = "missing"
	Deleting Status = "deleting"
)

// Statuses lists every status.
var Statuses = []Status{Creating, Available, Failed, Damaged, Missing, Deleting}

// Backup is the record of a backup. The store has all that a restore needs, so the record can be made again
// from there.
type Backup struct {
	Ordinal              int64 `gorm:"->"`
	ID, Name, ProjectID  string
	ServerID, ServerName string
	// ScheduleID names the schedule whose retention may delete the backup.
	ScheduleID string
	Status     Status
	// Problem says why the backup is failed, damaged or missing.
	Problem *fault.Error `gorm:"serializer:json"`
	// Imported means that the backup was found in the store, and not made by this cloud.
	Imported bool
	// OperationID is the latest operation that made, verified or deleted the backup.
	OperationID int64
	Contents    Contents `gorm:"serializer:json"`
	// ChargedBytes is what counts against the project's quota.
	ChargedBytes int64
	CreatedAt    time.Time
	VerifiedAt   *time.Time
}

// Contents says what a finished backup holds, and what it cost.
type Contents struct {
	Frozen      bool `json:"frozen,omitempty"`
	Incremental bool `json:"incremental,omitempty"`
	// FullReason says why the backup is not incremental.
	FullReason string `json:"full_reason,omitempty"`
	// DiskBytes is the size of the disks, and DataBytes how much of them the backup holds, without the base.
	DiskBytes   int64 `json:"disk_bytes"`
	DataBytes   int64 `json:"data_bytes"`
	BytesRead   int64 `json:"bytes_read"`
	BytesStored int64 `json:"bytes_stored"`
	// Volumes names the server's volumes that the backup holds, and VolumesLeftOut those in Ceph.
	Volumes        []string `json:"volumes,omitempty"`
	VolumesLeftOut []string `json:"volumes_left_out,omitempty"`
}

// Hold keeps a backup from being deleted until an operation that restores it has ended.
type Hold struct {
	BackupID    string `gorm:"primaryKey"`
	OperationID int64  `gorm:"primaryKey;autoIncrement:false"`
}

// TableName implements gorm's Tabler.
func (Hold) TableName() string { return "backup_holds" }

// FailUnfinished fails the backup that is being made of a server. Call it when an operation ends that work
// without its undo.
func FailUnfinished(tx *gorm.DB, serverID string, cause *fault.Error) error {
	return tx.Model(&Backup{}).Where("server_id = ? AND status = ?", serverID, Creating).
		Updates(&Backup{Status: Failed, Problem: cause}).Error
}

// UnfinishedOperations starts a query for the ids of the operations that are under way.
func UnfinishedOperations(query *gorm.DB) *gorm.DB {
	return query.Model(&operationdb.Operation{}).Select("id").Where("state IN ?", operationdb.Unfinished)
}
