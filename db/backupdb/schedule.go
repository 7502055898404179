package backupdb

import (
	"time"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Schedule backs up one server, the project's servers that have a tag, or else all of the project's servers.
type Schedule struct {
	Ordinal             int64 `gorm:"->"`
	ID, Name, ProjectID string
	ServerID, Tag       string
	Cron, TimeZone      string
	Keep                wire.Retention `gorm:"embedded;embeddedPrefix:keep_"`
	// NeedsPruning means that the retention has not been applied since the last backup or change.
	NeedsPruning         bool
	CreatedAt, NextRunAt time.Time
	LastRunAt            *time.Time
}

// TableName implements gorm's Tabler.
func (Schedule) TableName() string { return "backup_schedules" }

// DueBackup is a backup that a schedule has yet to make. The row stays until one succeeds.
type DueBackup struct {
	ScheduleID string `gorm:"primaryKey"`
	ServerID   string `gorm:"primaryKey"`
	// BackupID names the attempt that is under way.
	BackupID string
	// Failures counts the attempts that have failed. Problem is the cause of the last, or else why none has
	// begun.
	Failures int64
	Problem  *fault.Error `gorm:"serializer:json"`
	// The backup is late if it has not begun by LateAt. TryAt is the time of the next attempt.
	DueAt, LateAt, TryAt time.Time
}
