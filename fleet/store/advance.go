package store

import (
	"cmp"
	"context"
	"errors"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/internal/cloud/execution"
)

var (
	notSent  = []execution.TargetStatus{execution.TargetHeld, execution.TargetQueued}
	underWay = []execution.TargetStatus{execution.TargetQueued, execution.TargetRunning}
)

var errJobGone = errors.New("the job has been purged")

func (c *change) job(id string) (*fleetdb.Job, error) {
	if c.jobs[id] == nil {
		job, err := db.One[fleetdb.Job](c.tx.Omit("target", "args", "caller").Where("uuid = ?", id), errJobGone)
		if err != nil {
			return nil, err
		}
		c.jobs[id] = &job
	}
	return c.jobs[id], nil
}

// endTargets gives a final status to the targets that meet a condition. It is for outcomes that no minion has
// reported, such as a cancel or a missed deadline.
func (c *change) endTargets(status execution.TargetStatus, reason, condition string, values ...any) error {
	type ending struct{ UUID, Minion, Cluster string }
	endings, err := db.All[ending](c.tx.Table("fleet_targets").Select("uuid, minion, cluster").
		Joins("JOIN fleet_jobs ON fleet_jobs.id = job_id").Where(condition, values...))
	if err != nil || len(endings) == 0 {
		return err
	}
	for _, e := range endings {
		c.jobsToAdvance[e.UUID] = true
		c.announce("", string(status), "job", e.UUID, "ret", e.Minion)
	}
	return c.tx.Where(condition, values...).Updates(&fleetdb.Target{
		Outcome: execution.Outcome{Status: status, Reason: reason}, Presumed: status == execution.TargetUnknown,
		Revision: c.Revision, FinishedAt: new(db.Now()),
	}).Error
}

// updateTargets sets the non-zero fields of update on the targets that meet a condition. Their masters are
// notified after the commit.
func (c *change) updateTargets(update fleetdb.Target, condition string, values ...any) error {
	var clusters []string
	err := c.tx.Model(&fleetdb.Target{}).Where(condition, values...).Distinct().Pluck("cluster", &clusters).Error
	for _, cluster := range clusters {
		c.clusters[cluster] = true
	}
	update.Revision = c.Revision
	return cmp.Or(err, c.tx.Where(condition, values...).Updates(&update).Error)
}

// advanceJob does nothing while a job's present batch is under way. After that it starts the next batch, or
// else ends the job.
func (c *change) advanceJob(id string) error {
	job, err := c.job(id)
	if err != nil || job.FinishedAt != nil {
		return err
	}
	busy, err := db.One[fleetdb.Target](targetsOf(c.tx, job.ID).Select("job_id").Where("status IN ?", underWay), nil)
	if err != nil || busy.JobID != 0 {
		return err
	}
	next, err := db.One[fleetdb.Target](targetsOf(c.tx, job.ID).Select("job_id, batch").
		Where("status = ?", execution.TargetHeld).Order("batch"), nil)
	if err != nil {
		return err
	}
	if next.JobID != 0 {
		begun, err := c.beginBatch(job, next.Batch)
		if begun || err != nil {
			return err
		}
	}
	counts, err := tallies(c.tx, job.ID)
	c.announce("", counts[job.ID].String(), "job", id, "done")
	job.FinishedAt = new(db.Now())
	return cmp.Or(err, db.Update(c.tx, job, "finished_at"),
		c.tx.Where("job_id = ?", job.ID).Delete(&fleetdb.Chunk{}).Error)
}

func (c *change) beginBatch(job *fleetdb.Job, batch int) (begun bool, err error) {
	if job.StopOnFailure {
		failed, err := db.One[fleetdb.Target](targetsOf(c.tx, job.ID).Select("minion").Order("minion").
			Where("status NOT IN ?", []execution.TargetStatus{execution.TargetOK, execution.TargetHeld}), nil)
		if err != nil {
			return false, err
		}
		if failed.Minion != "" {
			return false, c.endTargets(execution.TargetCancelled, "held back because "+failed.Minion+" did not succeed",
				"job_id = ? AND status = ?", job.ID, execution.TargetHeld)
		}
	}
	queued := fleetdb.Target{
		Outcome: execution.Outcome{Status: execution.TargetQueued}, Due: c.Now + job.Deadline.Milliseconds(),
	}
	return true, c.updateTargets(queued, "job_id = ? AND status = ? AND batch = ?", job.ID, execution.TargetHeld, batch)
}

// EndOverdue ends the targets whose deadlines have passed. Masters call it, and so does anything that reads a
// job.
func (s *Store) EndOverdue(ctx context.Context) error {
	query := s.db.Read(ctx)
	anyOverdue, err := db.Exists[fleetdb.Target](query.Where("status IN ? AND due <= "+db.Clock(query), underWay))
	if err != nil || !anyOverdue {
		return err
	}
	return s.write(ctx, func(c *change) error {
		const overdue = "status = ? AND due <= ?"
		return cmp.Or(
			c.endTargets(execution.TargetUndelivered, "its cluster's master was down at the deadline",
				overdue+" AND cluster IN (SELECT cluster FROM fleet_masters WHERE alive_until <= ?)",
				execution.TargetQueued, c.Now, c.Now),
			c.endTargets(execution.TargetUndelivered, "its minion did not answer before the deadline",
				overdue, execution.TargetQueued, c.Now),
			c.endTargets(execution.TargetUnknown, "it was sent the job, and no result came in time",
				overdue, execution.TargetRunning, c.Now))
	})
}
