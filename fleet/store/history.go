package store

import (
	"cmp"
	"context"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
)

const (
	maxEvents = 1000
	// purgeBatch keeps a purge's transactions short.
	purgeBatch = 20
)

// LastEvent is the id of the latest event, or 0.
func (s *Store) LastEvent(ctx context.Context) (int64, error) {
	event, err := db.One[fleetdb.Event](s.db.Read(ctx).Order("id DESC"), nil)
	return event.ID, err
}

// Events returns the events after an id. If there are none, it waits up to timeout for one.
func (s *Store) Events(ctx context.Context, after int64, timeout time.Duration) (events []fleetdb.Event, err error) {
	err = s.await(ctx, timeout, func() (bool, error) {
		events, err = db.All[fleetdb.Event](s.db.Read(ctx).Where("id > ?", after).Order("id").Limit(maxEvents))
		return len(events) > 0, err
	})
	return events, err
}

// Purge deletes the jobs that ended and the events that happened longer ago than age. It also deletes expired
// tokens and waiters.
func (s *Store) Purge(ctx context.Context, age time.Duration) error {
	cutoff := db.Now().Add(-age)
	err := s.purgeEach(ctx, &fleetdb.Job{}, "finished_at", cutoff, purgeBatch, func(tx *gorm.DB, ids []int64) error {
		return cmp.Or(tx.Where("job_id IN ?", ids).Delete(&fleetdb.Target{}).Error, tx.Delete(&fleetdb.Job{}, ids).Error)
	})
	return cmp.Or(err,
		s.purgeEach(ctx, &fleetdb.Event{}, "created_at", cutoff, maxEvents, func(tx *gorm.DB, ids []int64) error {
			return tx.Delete(&fleetdb.Event{}, ids).Error
		}),
		s.db.Tx(ctx, func(tx *gorm.DB) error {
			return cmp.Or(tx.Where("expires_at < ?", db.Now()).Delete(&fleetdb.Token{}).Error,
				tx.Where("alive_until < "+db.Clock(tx)).Delete(&fleetdb.Waiter{}).Error)
		}))
}

func (s *Store) purgeEach(
	ctx context.Context, model any, column string, cutoff time.Time, batch int, purge func(*gorm.DB, []int64) error,
) error {
	for {
		var ids []int64
		err := s.db.Read(ctx).Model(model).Where(column+" < ?", cutoff).Limit(batch).Pluck("id", &ids).Error
		if err != nil || len(ids) == 0 {
			return err
		}
		if err := s.db.Tx(ctx, func(tx *gorm.DB) error { return purge(tx, ids) }); err != nil {
			return err
		}
	}
}

// CopyJobsTo copies a master's local jobs that have ended to the cloud's store and its audit log. It copies a
// job again if a late result has changed it.
func (s *Store) CopyJobsTo(ctx context.Context, central *Store) error {
	now, err := readCounters(s.db.Read(ctx))
	jobs, jobsErr := db.All[fleetdb.Job](s.db.Read(ctx).Order("id").Where(
		"finished_at IS NOT NULL AND EXISTS (SELECT 1 FROM fleet_targets WHERE job_id = fleet_jobs.id AND revision > recorded)"),
	)
	if err := cmp.Or(err, jobsErr); err != nil {
		return err
	}
	for _, job := range jobs {
		targets, err := db.All[fleetdb.Target](targetsOf(s.db.Read(ctx), job.ID))
		if err != nil {
			return err
		}
		if err := central.write(ctx, func(c *change) error { return c.importJob(job, targets) }); err != nil {
			return err
		}
		job.Recorded = now.Revision
		if err := s.db.Tx(ctx, func(tx *gorm.DB) error { return db.Update(tx, &job, "recorded") }); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) importJob(local fleetdb.Job, targets []fleetdb.Target) error {
	job, found, err := findDuplicate(c.tx, local)
	if !found && err == nil {
		job = local
		job.ID = 0
		err = c.insertJob(&job, len(targets))
	}
	for i := 0; i < len(targets) && err == nil; i++ {
		targets[i].JobID, targets[i].Revision = job.ID, c.Revision
		err = c.tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&targets[i]).Error
	}
	return err
}
