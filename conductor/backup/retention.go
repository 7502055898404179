package backup

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// deletionsAtOnce keeps each transaction short. The next pass goes on with the rest.
const deletionsAtOnce = 20

// setNeedsPruning marks the schedule of a backup.
func setNeedsPruning(tx *gorm.DB, backupID string, needs bool) error {
	return tx.Model(&backupdb.Schedule{}).Where("id = (SELECT schedule_id FROM backups WHERE id = ?)", backupID).
		Update("needs_pruning", needs).Error
}

// prune deletes the backups that their schedules no longer keep. It looks only at those that are available, so
// a damaged backup neither counts as kept nor is deleted.
func (s *Service) prune(ctx context.Context) error {
	return s.eachSchedule(ctx, gorm.Expr("needs_pruning"), s.pruneSchedule)
}

func (s *Service) pruneSchedule(tx *gorm.DB, schedule backupdb.Schedule) (started []operationdb.Operation, _ error) {
	zone, zoneErr := zoneOf(schedule)
	// The locks keep a user from deleting a newer backup that this decision counts on.
	good, err := db.All[backupdb.Backup](db.Locked(tx).Select("id", "server_id", "status", "operation_id", "created_at").
		Where("schedule_id = ? AND status = ?", schedule.ID, backupdb.Available).Order("created_at DESC, ordinal DESC"))
	if err := cmp.Or(zoneErr, err); err != nil {
		return nil, err
	}
	unwanted := expired(good, schedule.Keep, zone)
	for _, backup := range unwanted {
		if len(started) == deletionsAtOnce {
			break
		}
		op, err := s.startDelete(tx, callerOf(schedule), backup)
		if err == nil {
			started = append(started, op)
		} else if !fault.Is(err, fault.Conflict) { // One that is being restored or verified waits for a later pass.
			return nil, err
		}
	}
	if len(started) < len(unwanted) {
		return started, nil
	}
	schedule.NeedsPruning = false
	return started, db.Update(tx, &schedule, "needs_pruning")
}

// expired returns the backups that no rule keeps. They must be given newest first. Each rule counts only the
// periods in which a server has a backup, so every rule keeps the newest, however old that is.
func expired(all []backupdb.Backup, keep wire.Retention, zone *time.Location) (unwanted []backupdb.Backup) {
	if keep == (wire.Retention{}) {
		return nil
	}
	type rule struct {
		serverID string
		index    int
	}
	counted, latestPeriod := map[rule]int64{}, map[rule]string{}
	for _, backup := range all {
		at, kept := backup.CreatedAt.In(zone), false
		for i, by := range []struct {
			count  int64
			period string
		}{
			{keep.Last, backup.ID},
			{keep.Daily, at.Format(time.DateOnly)},
			{keep.Weekly, fmt.Sprint(at.ISOWeek())},
			{keep.Monthly, at.Format("2006-01")},
		} {
			if r := (rule{backup.ServerID, i}); counted[r] < by.count && latestPeriod[r] != by.period {
				counted[r], latestPeriod[r], kept = counted[r]+1, by.period, true
			}
		}
		if !kept {
			unwanted = append(unwanted, backup)
		}
	}
	return unwanted
}
