package store

import (
	"context"
	"errors"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/internal/cloud/execution"
)

// Assignment is the part of a target's row that its master works from.
type Assignment struct {
	JobID      int64
	Minion     string
	Revision   int64
	Status     execution.TargetStatus
	StartBy    int64
	Holder     string
	Cancelling bool
}

// Work is what has changed for a cluster's master.
type Work struct {
	// Now is the database's time, by db.Clock.
	Revision, Roster, Now int64
	Changed               []Assignment
}

// Work returns a cluster's targets that have changed after a revision. If that revision is 0, it returns the
// targets that are queued or running.
func (s *Store) Work(ctx context.Context, cluster string, after int64) (Work, error) {
	now, err := readCounters(s.db.Read(ctx))
	work := Work{Revision: now.Revision, Roster: now.Roster, Now: now.Now}
	if err != nil || now.Revision == after {
		return work, err
	}
	query := s.db.Read(ctx).Model(&fleetdb.Target{}).Where("cluster = ?", cluster)
	// A revision from the future means that the database has been restored from a backup.
	if after == 0 || after > now.Revision {
		query = query.Where("status IN ?", underWay)
	} else {
		query = query.Where("revision > ? AND status <> ?", after, execution.TargetHeld)
	}
	work.Changed, err = db.All[Assignment](query)
	return work, err
}

// Job returns the job of an assignment.
func (s *Store) Job(ctx context.Context, jobID int64) (fleetdb.Job, error) {
	return db.One[fleetdb.Job](s.db.Read(ctx).Omit("target").Where("id = ?", jobID), errJobGone)
}

// Claim marks a queued target as running. It must commit before the order is sent, so that the status
// undelivered always means that the job never ran. It returns a unchanged if a cancel or the deadline came
// first.
func (s *Store) Claim(ctx context.Context, job *fleetdb.Job, a Assignment, holder string) (Assignment, error) {
	claimed := new(Assignment)
	err := s.writeBatched(ctx, func(c *change) error {
		*claimed = a
		c.updateOf(job).claims[a.Minion] = claim{holder, claimed}
		return nil
	})
	if err != nil {
		return a, err
	}
	return *claimed, nil
}

// Finish stores a minion's result, unless it has been stored already or was never asked for.
func (s *Store) Finish(ctx context.Context, id, minion string, o execution.Outcome) error {
	return s.writeForJob(ctx, id, func(c *change, job *fleetdb.Job) error {
		c.updateOf(job).results[minion] = o
		return nil
	})
}

// AddOutput stores what a running job has printed.
func (s *Store) AddOutput(ctx context.Context, id, minion string, chunks []execution.Chunk) error {
	return s.writeForJob(ctx, id, func(c *change, job *fleetdb.Job) error {
		if job.FinishedAt != nil {
			return nil
		}
		rows := make([]fleetdb.Chunk, len(chunks))
		for i, chunk := range chunks {
			rows[i] = fleetdb.Chunk{JobID: job.ID, Minion: minion, Revision: c.Revision, Chunk: chunk}
		}
		return insertAll(c.tx, rows)
	})
}

// MarkUnknown ends a running target with the status unknown. A result that arrives later still replaces that.
func (s *Store) MarkUnknown(ctx context.Context, a Assignment, reason string) error {
	return s.writeBatched(ctx, func(c *change) error {
		return c.endTargets(execution.TargetUnknown, reason,
			"job_id = ? AND minion = ? AND status = ?", a.JobID, a.Minion, execution.TargetRunning)
	})
}

func (s *Store) writeForJob(ctx context.Context, id string, fn func(*change, *fleetdb.Job) error) error {
	return s.writeBatched(ctx, func(c *change) error {
		job, err := c.job(id)
		if errors.Is(err, errJobGone) {
			return nil
		} else if err != nil {
			return err
		}
		return fn(c, job)
	})
}
