package backup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

const (
	passInterval = time.Second
	// backupsPerHost is how many backups a host may be making when a schedule starts no more there.
	backupsPerHost = 2
	// A backup is late if it has not begun by its schedule's next run, within these bounds.
	minLateness, maxLateness = time.Minute, time.Hour
	// The pause after a failure doubles between these bounds.
	minRetryPause, maxRetryPause = time.Minute, time.Hour
)

// callerOf is the caller that the history shows for a schedule's work.
func callerOf(schedule backupdb.Schedule) cloud.Caller {
	return cloud.Caller{UserID: "backup-schedule", ProjectID: schedule.ProjectID}
}

// RunSchedules starts the backups that are due and applies retention, until ctx ends. Several conductors may
// do so at once.
func (s *Service) RunSchedules(ctx context.Context) {
	failing := false
	for s.store.Configured() && ctx.Err() == nil {
		err := errors.Join(s.runWhenDue(ctx), s.startDueBackups(ctx), s.prune(ctx))
		if err != nil && !failing && ctx.Err() == nil {
			s.log.Warn("cannot run the backup schedules", "error", err)
		}
		failing = err != nil
		select {
		case <-s.wake:
		case <-time.After(passInterval):
		case <-ctx.Done():
		}
	}
}

// eachSchedule calls do for each schedule that meets a condition. It tests the condition again under the row's
// lock, so only one conductor acts on it.
func (s *Service) eachSchedule(
	ctx context.Context, condition clause.Expr, do func(*gorm.DB, backupdb.Schedule) ([]operationdb.Operation, error),
) error {
	var ids []string
	failures := s.DB.Read(ctx).Model(&backupdb.Schedule{}).Where(condition).Pluck("id", &ids).Error
	for _, id := range ids {
		var started []operationdb.Operation
		err := s.DB.Tx(requestid.With(ctx, requestid.New()), func(tx *gorm.DB) error {
			started = nil
			schedule, err := db.One[backupdb.Schedule](db.Locked(tx).Where("id = ?", id).Where(condition), nil)
			if err == nil && schedule.ID != "" {
				started, err = do(tx, schedule)
			}
			return err
		})
		for i := 0; i < len(started) && err == nil; i++ {
			s.Runner.Launch(started[i])
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// runWhenDue runs a schedule once, however many of its times have passed.
func (s *Service) runWhenDue(ctx context.Context) error {
	now := db.Now()
	return s.eachSchedule(ctx, gorm.Expr("next_run_at <= ?", now),
		func(tx *gorm.DB, schedule backupdb.Schedule) (_ []operationdb.Operation, err error) {
			if schedule.NextRunAt, err = nextRun(schedule, now); err != nil {
				return nil, err
			}
			return nil, makeDue(tx, schedule)
		})
}

// covers reports whether a schedule backs a server up. A server that has no disks on a host is left out.
func covers(schedule backupdb.Schedule, server serverdb.Server) bool {
	hasDisks := server.Host != "" && server.TaskState != cloud.Deleting &&
		!slices.Contains([]cloud.VMState{cloud.Building, cloud.Deleted, cloud.Shelved}, server.VMState)
	return hasDisks && server.ProjectID == schedule.ProjectID && cmp.Or(schedule.ServerID, server.ID) == server.ID &&
		(schedule.Tag == "" || slices.Contains(server.Tags, schedule.Tag))
}

// makeDue records a backup as due for each of a schedule's servers. One that is still due from an earlier run
// stays as late as it is.
func makeDue(tx *gorm.DB, schedule backupdb.Schedule) error {
	now := db.Now()
	schedule.LastRunAt = &now
	candidates, err := db.All[serverdb.Server](tx.Select("id", "project_id", "host", "tags", "vm_state", "task_state").
		Where("project_id = ? AND vm_state <> ?", schedule.ProjectID, cloud.Deleted).
		Where(&serverdb.Server{ID: schedule.ServerID}))
	lateAt := now.Add(min(max(schedule.NextRunAt.Sub(now), minLateness), maxLateness))
	var due []backupdb.DueBackup
	for _, server := range candidates {
		if covers(schedule, server) {
			due = append(due,
				backupdb.DueBackup{ScheduleID: schedule.ID, ServerID: server.ID, DueAt: now, LateAt: lateAt, TryAt: now})
		}
	}
	return cmp.Or(err, retryNow(tx, schedule.ID),
		tx.Clauses(clause.OnConflict{DoNothing: true}).CreateInBatches(due, 100).Error,
		db.Update(tx, &schedule, "next_run_at", "last_run_at"))
}

// retryNow ends the pauses of a schedule's due backups. Those that it no longer covers are then dropped.
func retryNow(tx *gorm.DB, scheduleID string) error {
	return tx.Model(&backupdb.DueBackup{}).Where("schedule_id = ?", scheduleID).Update("try_at", db.Now()).Error
}

func (s *Service) startDueBackups(ctx context.Context) error {
	read := s.DB.Read(ctx)
	creating := func() *gorm.DB { return read.Table("backups").Where("status = ?", backupdb.Creating) }
	waiting, err := db.All[struct {
		backupdb.DueBackup
		Host string
	}](read.Table("due_backups").Select("due_backups.*, COALESCE(servers.host, '') AS host").
		Joins("LEFT JOIN servers ON servers.id = server_id").
		Where("try_at <= ? AND backup_id NOT IN (?)", db.Now(), creating().Select("id")).Order("due_at, server_id"))
	if err != nil || len(waiting) == 0 {
		return err
	}
	var hosts []string
	if err := creating().Joins("JOIN servers ON servers.id = server_id").Pluck("host", &hosts).Error; err != nil {
		return err
	}
	load := map[string]int{}
	for _, host := range hosts {
		load[host]++
	}
	for _, due := range waiting {
		if load[due.Host] >= backupsPerHost {
			continue
		}
		refusal := s.startDue(requestid.With(ctx, requestid.New()), due.DueBackup)
		if refusal == nil {
			load[due.Host]++
		} else if !errors.Is(refusal, errTaken) {
			err = errors.Join(err, s.postpone(ctx, due.DueBackup, fault.From(refusal)))
		}
	}
	return err
}

var (
	errTaken      = errors.New("another conductor has dealt with it")
	errNotCovered = fault.New(fault.NotFound, "the schedule no longer covers the server")
)

// unchanged selects a due backup if no attempt has begun or failed since it was read.
func unchanged(tx *gorm.DB, due backupdb.DueBackup) *gorm.DB {
	return tx.Model(&backupdb.DueBackup{}).
		Where("schedule_id = ? AND server_id = ? AND due_at = ? AND backup_id = ? AND failures = ?",
			due.ScheduleID, due.ServerID, due.DueAt, due.BackupID, due.Failures)
}

func (s *Service) startDue(ctx context.Context, due backupdb.DueBackup) error {
	schedule, err := db.One[backupdb.Schedule](s.DB.Read(ctx).Where("id = ?", due.ScheduleID), errNotCovered)
	if err != nil {
		return err
	}
	request := wire.ServerRequest{Caller: callerOf(schedule), ServerID: due.ServerID}
	return s.AdmitEvenLocked(ctx, request, func(req *admission.Request) error {
		backup := backupdb.Backup{ID: uuid.NewString(), ScheduleID: schedule.ID}
		taken := unchanged(req.Tx, due).Update("backup_id", backup.ID)
		switch {
		case taken.Error != nil || taken.RowsAffected == 0:
			return cmp.Or(taken.Error, errTaken)
		case !covers(schedule, req.Server):
			return errNotCovered
		}
		if err := requireNoDrain(req.Tx, req.Server.Host); err != nil {
			return err
		}
		return s.admit(req, backup)
	})
}

// requireNoDrain holds backups back from a host that is being emptied. The drain waits for each of them, and
// might otherwise never find the host idle.
func requireNoDrain(tx *gorm.DB, host string) error {
	draining, err := db.Exists[hostdb.HostTask](tx.Where("host = ?", host).
		Where("upkeep_id IN (SELECT id FROM upkeeps WHERE finished_at IS NULL)").
		Where("host IN (SELECT name FROM hosts WHERE disabled)"))
	if draining {
		return fault.New(fault.Conflict, "its host is being drained")
	}
	return err
}

// postpone records why a backup did not begin. A server that is busy is no failure.
func (s *Service) postpone(ctx context.Context, due backupdb.DueBackup, why *fault.Error) error {
	return s.DB.Write(ctx, func(tx *gorm.DB) error {
		row, next := unchanged(tx, due), due
		switch why.Kind {
		case fault.NotFound:
			return row.Delete(&backupdb.DueBackup{}).Error
		case fault.Conflict, fault.Unavailable:
			next.BackupID, next.TryAt = "", db.Now().Add(min(time.Since(due.DueAt)/10, minRetryPause))
			if due.Failures == 0 {
				next.Problem = why
			}
		default:
			next = afterFailure(due, why)
		}
		return row.Select(attemptColumns).Updates(&next).Error
	})
}

var attemptColumns = []string{"backup_id", "failures", "problem", "try_at"}

func afterFailure(due backupdb.DueBackup, cause *fault.Error) backupdb.DueBackup {
	due.TryAt = db.Now().Add(min(minRetryPause<<min(due.Failures, 10), maxRetryPause))
	due.BackupID, due.Failures, due.Problem = "", due.Failures+1, cause
	return due
}

// settleDue records the end of a backup with its schedule, if it has one. failure is nil for a success.
func settleDue(tx *gorm.DB, backupID string, failure *fault.Error) error {
	due, err := db.One[backupdb.DueBackup](tx.Where("backup_id = ?", backupID), nil)
	if err != nil || due.BackupID == "" {
		return err
	} else if failure != nil {
		return unchanged(tx, due).Select(attemptColumns).Updates(new(afterFailure(due, failure))).Error
	}
	return cmp.Or(setNeedsPruning(tx, backupID, true), tx.Delete(&due).Error)
}
