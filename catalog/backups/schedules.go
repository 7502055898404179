package backups

import (
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// runSlack is how long after its time a schedule that no conductor has run counts as late.
const runSlack = 5 * time.Minute

// GetSchedule finds a schedule by its id.
func GetSchedule(query *gorm.DB, caller cloud.Caller, id string) (backupdb.Schedule, error) {
	return db.One[backupdb.Schedule](visible(query, caller).Where("id = ?", id),
		fault.New(fault.NotFound, "Backup schedule %.255s could not be found.", id))
}

// Schedules lists schedules, oldest first.
func Schedules(read *gorm.DB, caller cloud.Caller, page db.Page) ([]backupdb.Schedule, error) {
	return db.Paged[backupdb.Schedule](visible(read, caller), visible(read, caller), page,
		db.Order{By: "ordinal", Marker: "id"})
}

// State says whether a schedule's backups are being made. The values are shown.
type State string

// The states of a schedule, and of a backup that is due.
const (
	OK      State = "ok"
	Late    State = "late"
	Failing State = "failing"
)

// Health is a schedule's state, with the backups that it has yet to make.
type Health struct {
	State State
	Due   []Due
}

// Due is a backup that a schedule has yet to make.
type Due struct {
	backupdb.DueBackup
	ServerName string
	State      State `gorm:"-"`
}

// HealthOf maps the ids of schedules to their health.
func HealthOf(read *gorm.DB, schedules ...backupdb.Schedule) (map[string]Health, error) {
	now, found := db.Now(), map[string]Health{}
	for _, s := range schedules {
		found[s.ID] = Health{State: OK}
		if now.Sub(s.NextRunAt) > runSlack {
			found[s.ID] = Health{State: Late}
		}
	}
	query := read.Joins("JOIN servers ON servers.id = due_backups.server_id AND vm_state <> ?", cloud.Deleted).
		Select("due_backups.*, servers.name AS server_name").Order("due_at, server_id")
	if len(schedules) == 1 {
		query = query.Where("schedule_id = ?", schedules[0].ID)
	}
	all, err := db.All[Due](query.Table("due_backups"))
	for _, due := range all {
		health, wanted := found[due.ScheduleID]
		if !wanted {
			continue
		}
		due.State = stateOf(due.DueBackup, now)
		if due.State != OK && health.State != Failing {
			health.State = due.State
		}
		health.Due = append(health.Due, due)
		found[due.ScheduleID] = health
	}
	return found, err
}

func stateOf(due backupdb.DueBackup, now time.Time) State {
	switch {
	case due.Failures > 0:
		return Failing
	case due.BackupID == "" && !now.Before(due.LateAt):
		return Late
	}
	return OK
}
