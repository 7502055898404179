package backup

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // A conductor's machine may have no time zone database.

	"github.com/robfig/cron/v3"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/backups"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// maxSchedules is how many schedules a project may have.
const maxSchedules = 100

// nextRun returns the first time after the given one at which a schedule runs.
func nextRun(s backupdb.Schedule, after time.Time) (time.Time, error) {
	zone, err := zoneOf(s)
	if err != nil {
		return time.Time{}, err
	}
	if strings.Contains(s.Cron, "=") || strings.HasPrefix(s.Cron, "@every") {
		return time.Time{}, fault.New(fault.Invalid,
			"The cron expression %q must have five fields, such as \"30 2 * * *\", or be a word such as @daily.", s.Cron)
	}
	times, err := cron.ParseStandard(s.Cron)
	if err != nil {
		return time.Time{}, fault.New(fault.Invalid, "The cron expression %q is not valid: %v.", s.Cron, err)
	}
	next := times.Next(after.In(zone))
	if next.IsZero() {
		return next, fault.New(fault.Invalid, "The cron expression %q names no time in the next five years.", s.Cron)
	}
	return next.UTC(), nil
}

func zoneOf(s backupdb.Schedule) (*time.Location, error) {
	zone, err := time.LoadLocation(s.TimeZone)
	if err != nil || zone == time.Local { // The conductors' local zones may differ.
		return nil, fault.New(fault.Invalid, "There is no time zone %q. Give one such as UTC or Europe/Berlin.", s.TimeZone)
	}
	return zone, nil
}

// CreateSchedule stores a new schedule.
func (s *Service) CreateSchedule(ctx context.Context, r wire.BackupSchedule) error {
	return s.DB.Tx(ctx, func(tx *gorm.DB) error {
		schedule := backupdb.Schedule{ID: r.ID, ProjectID: r.ProjectID}
		if err := cmp.Or(configure(tx, &schedule, r), s.requireStore()); err != nil {
			return err
		}
		if err := quotas.Lock(tx, schedule.ProjectID); err != nil {
			return err
		}
		var ids []string
		err := tx.Model(&backupdb.Schedule{}).Where("project_id = ?", schedule.ProjectID).Pluck("id", &ids).Error
		if err != nil || slices.Contains(ids, r.ID) {
			return err
		} else if len(ids) >= maxSchedules {
			return fault.New(fault.Forbidden, "A project may have at most %d backup schedules.", maxSchedules)
		}
		return db.Insert(tx, &schedule, nameTaken(r.Name))
	})
}

func nameTaken(name string) error {
	return fault.New(fault.Conflict, "The project has a backup schedule named %q already.", name)
}

// configure checks a request and applies it to a schedule.
func configure(tx *gorm.DB, schedule *backupdb.Schedule, r wire.BackupSchedule) (err error) {
	// A schedule outlives its server, and may still be changed then.
	if r.ServerID != "" && r.ServerID != schedule.ServerID {
		server, err := servers.Get(tx, r.Caller, r.ServerID)
		if err != nil {
			return fault.AsInvalid(err)
		}
		schedule.ProjectID = cmp.Or(schedule.ProjectID, server.ProjectID)
		if schedule.ProjectID != server.ProjectID {
			return fault.New(fault.Invalid, "Instance %s is not in the schedule's project.", server.ID)
		}
	}
	schedule.ProjectID = cmp.Or(schedule.ProjectID, r.Caller.ProjectID)
	if r.ProjectID != "" && r.ProjectID != schedule.ProjectID {
		return fault.New(fault.Invalid, "A schedule cannot move to another project.")
	}
	schedule.Name, schedule.ServerID, schedule.Tag, schedule.Keep = r.Name, r.ServerID, r.Tag, r.Keep
	expression, zone := strings.Join(strings.Fields(r.Cron), " "), cmp.Or(r.TimeZone, "UTC")
	if expression != schedule.Cron || zone != schedule.TimeZone {
		schedule.Cron, schedule.TimeZone = expression, zone
		schedule.NextRunAt, err = nextRun(*schedule, db.Now())
	}
	return err
}

// changeSchedule calls change under a schedule's row lock.
func (s *Service) changeSchedule(
	ctx context.Context, r wire.BackupRequest, change func(*gorm.DB, backupdb.Schedule) error,
) error {
	defer s.wake.Send()
	return s.DB.Tx(ctx, func(tx *gorm.DB) error {
		schedule, err := backups.GetSchedule(db.Locked(tx), r.Caller, r.ID)
		if err != nil {
			return err
		}
		return change(tx, schedule)
	})
}

// UpdateSchedule replaces a schedule's options.
func (s *Service) UpdateSchedule(ctx context.Context, r wire.BackupSchedule) error {
	return s.changeSchedule(ctx, r.BackupRequest, func(tx *gorm.DB, schedule backupdb.Schedule) error {
		if err := configure(tx, &schedule, r); err != nil {
			return err
		}
		if err := retryNow(tx, schedule.ID); err != nil {
			return err
		}
		schedule.NeedsPruning = true
		return db.OnDuplicate(db.Update(tx, &schedule, "name", "server_id", "tag", "cron", "time_zone", "next_run_at",
			"keep_last", "keep_daily", "keep_weekly", "keep_monthly", "needs_pruning"), nameTaken(r.Name))
	})
}

// RunSchedule makes a schedule's backups due now.
func (s *Service) RunSchedule(ctx context.Context, r wire.BackupRequest) error {
	return s.changeSchedule(ctx, r, makeDue)
}

// DeleteSchedule keeps the schedule's backups, which no retention deletes from then on.
func (s *Service) DeleteSchedule(ctx context.Context, r wire.BackupRequest) error {
	return s.changeSchedule(ctx, r, func(tx *gorm.DB, schedule backupdb.Schedule) error {
		return cmp.Or(
			tx.Where("schedule_id = ?", schedule.ID).Delete(&backupdb.DueBackup{}).Error,
			tx.Model(&backupdb.Backup{}).Where("schedule_id = ?", schedule.ID).Update("schedule_id", "").Error,
			tx.Delete(&schedule).Error,
		)
	})
}
