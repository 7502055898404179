package store

import (
	"context"
	"errors"
	"time"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
)

const (
	// minDelivery is the least time that an order has to reach its minion.
	minDelivery = 10 * time.Second
	// resultGrace is how long after its timeout a job's result may take to come.
	resultGrace = 30 * time.Second
)

// Assignment is the part of a target's row that its master works from.
type Assignment struct {
	JobID        int64
	Minion       string
	Revision     int64
	Status       cloud.TargetStatus
	Due, StartBy int64
	Holder       string
	Cancelling   bool
}

// Work is what has changed for a cluster's master.
type Work struct {
	// Now is the database's Clock.
	Revision, Roster, Now int64
	Changed               []Assignment
}

// Work returns a cluster's targets that have changed after a revision, or, after 0, those under way.
func (s *Store) Work(ctx context.Context, cluster string, after int64) (Work, error) {
	now, err := readCounters(s.db.Read(ctx))
	work := Work{Revision: now.Revision, Roster: now.Roster, Now: now.Now}
	if err != nil || now.Revision == after {
		return work, err
	}
	query := s.db.Read(ctx).Model(&db.FleetTarget{}).Where("cluster = ?", cluster)
	if after == 0 || after > now.Revision { // the latter is a database that has been restored
		query = query.Where("status IN ?", underWay)
	} else {
		query = query.Where("revision > ? AND status <> ?", after, cloud.TargetHeld)
	}
	work.Changed, err = db.All[Assignment](query)
	return work, err
}

// Job returns the job of an assignment.
func (s *Store) Job(ctx context.Context, jobID int64) (db.FleetJob, error) {
	return db.One[db.FleetJob](s.db.Read(ctx).Omit("target").Where("id = ?", jobID), errJobGone)
}

// Claim makes a queued target running, and must commit before its order is sent: only so does
// undelivered mean that it never ran. It returns a as it was if a cancel or the deadline came first.
func (s *Store) Claim(ctx context.Context, job *db.FleetJob, a Assignment, holder string) (Assignment, error) {
	claimed := new(Assignment)
	err := s.writeShared(ctx, func(c *change) error {
		*claimed = a
		startBy := max(a.Due, c.Now+minDelivery.Milliseconds())
		result := c.tx.Exec(`UPDATE fleet_targets SET status = ?, holder = ?, revision = ?, started_at = ?, start_by = ?, due = ?
			WHERE job_id = ? AND minion = ? AND status = ? AND due > ?`,
			cloud.TargetRunning, holder, c.Revision, db.Now(), startBy, startBy+(job.Timeout+resultGrace).Milliseconds(),
			a.JobID, a.Minion, cloud.TargetQueued, c.Now)
		if result.RowsAffected > 0 {
			claimed.Status, claimed.Holder, claimed.Revision, claimed.StartBy = cloud.TargetRunning, holder, c.Revision, startBy
		}
		return result.Error
	})
	if err != nil {
		return a, err
	}
	return *claimed, nil
}

// Finish stores a minion's result, unless it has been stored already or was never asked for.
func (s *Store) Finish(ctx context.Context, id, minion string, o cloud.Outcome) error {
	return s.writeForJob(ctx, id, func(c *change, job *db.FleetJob) error {
		result := c.tx.Exec(`UPDATE fleet_targets SET status = ?, exit_code = ?, stdout = ?, stderr = ?, truncated = ?, reason = ?,
			presumed = FALSE, revision = ?, finished_at = ? WHERE job_id = ? AND minion = ? AND (status = ? OR presumed)`,
			o.Status, o.ExitCode, o.Stdout, o.Stderr, o.Truncated, o.Reason, c.Revision, db.Now(), job.ID, minion, cloud.TargetRunning)
		if result.RowsAffected > 0 {
			c.unsettled[id] = true
			c.announce("", string(o.Status), "job", id, "ret", minion)
		}
		return result.Error
	})
}

// AddOutput stores what a running job has printed.
func (s *Store) AddOutput(ctx context.Context, id, minion string, chunks []cloud.Chunk) error {
	return s.writeForJob(ctx, id, func(c *change, job *db.FleetJob) error {
		if job.FinishedAt != nil {
			return nil
		}
		rows := make([]db.FleetChunk, len(chunks))
		for i, chunk := range chunks {
			rows[i] = db.FleetChunk{JobID: job.ID, Minion: minion, Revision: c.Revision, Chunk: chunk}
		}
		return c.tx.CreateInBatches(rows, insertBatch).Error
	})
}

// GiveUp presumes a running target's outcome unknown.
func (s *Store) GiveUp(ctx context.Context, a Assignment, reason string) error {
	return s.writeShared(ctx, func(c *change) error {
		return c.end(cloud.TargetUnknown, reason, "job_id = ? AND minion = ? AND status = ?", a.JobID, a.Minion, cloud.TargetRunning)
	})
}

func (s *Store) writeForJob(ctx context.Context, id string, fn func(*change, *db.FleetJob) error) error {
	return s.writeShared(ctx, func(c *change) error {
		job, err := c.job(id)
		if errors.Is(err, errJobGone) {
			return nil
		} else if err != nil {
			return err
		}
		return fn(c, job)
	})
}
