package store

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/internal/cloud/execution"
)

const (
	// minDelivery is the least time that an order has to reach its minion.
	minDelivery = 10 * time.Second
	// resultGrace is how long after its timeout a job's result may take to come.
	resultGrace = 30 * time.Second
	// maxBatchedOutput is the most output that a result may have and still share a statement with others. It
	// keeps a statement well under the database's packet limit.
	maxBatchedOutput = 16 << 10
)

// targetUpdate gathers a transaction's claims and results for one job, by minion. They are written together,
// since a statement for each would hold the fleet's lock for thousands of round trips.
type targetUpdate struct {
	job     *fleetdb.Job
	claims  map[string]claim
	results map[string]execution.Outcome
}

type claim struct {
	holder string
	// granted is filled in if the target was still queued.
	granted *Assignment
}

func (c *change) updateOf(job *fleetdb.Job) targetUpdate {
	if _, known := c.updates[job.ID]; !known {
		c.updates[job.ID] = targetUpdate{job, map[string]claim{}, map[string]execution.Outcome{}}
	}
	return c.updates[job.ID]
}

// selectTargets returns a job's targets that are named in minions and meet a condition, without their output.
func selectTargets[T any](
	c *change, job *fleetdb.Job, minions map[string]T, condition string, values ...any,
) ([]fleetdb.Target, error) {
	if len(minions) == 0 {
		return nil, nil
	}
	return db.All[fleetdb.Target](targetsOf(c.tx, job.ID).Select("job_id, minion, due").
		Where("minion IN ?", slices.Collect(maps.Keys(minions))).Where(condition, values...))
}

// saveColumns writes the given columns of existing targets. It uses an upsert, so that one statement can give
// each row its own values.
func (c *change) saveColumns(targets []fleetdb.Target, columns ...string) error {
	upsert := clause.OnConflict{
		Columns: []clause.Column{{Name: "job_id"}, {Name: "minion"}}, DoUpdates: clause.AssignmentColumns(columns),
	}
	return insertAll(c.tx.Clauses(upsert), targets)
}

func (c *change) writeClaims(update targetUpdate) error {
	targets, err := selectTargets(c, update.job, update.claims, "status = ? AND due > ?", execution.TargetQueued, c.Now)
	for i := range targets {
		t, claim := &targets[i], update.claims[targets[i].Minion]
		t.Status, t.Holder, t.Revision, t.StartedAt = execution.TargetRunning, claim.holder, c.Revision, new(db.Now())
		t.StartBy = max(t.Due, c.Now+minDelivery.Milliseconds())
		t.Due = t.StartBy + (update.job.Timeout + resultGrace).Milliseconds()
		*claim.granted = Assignment{
			JobID: t.JobID, Minion: t.Minion, Revision: t.Revision, Status: t.Status, StartBy: t.StartBy, Holder: t.Holder,
		}
	}
	return cmp.Or(err, c.saveColumns(targets, "status", "holder", "revision", "started_at", "start_by", "due"))
}

func (c *change) writeResults(update targetUpdate) error {
	columns := []string{
		"status", "exit_code", "stdout", "stderr", "truncated", "reason", "presumed", "revision", "finished_at",
	}
	targets, err := selectTargets(c, update.job, update.results, "(status = ? OR presumed)", execution.TargetRunning)
	var small []fleetdb.Target
	for _, t := range targets {
		t.Outcome, t.Revision, t.FinishedAt = update.results[t.Minion], c.Revision, new(db.Now())
		c.jobsToAdvance[update.job.UUID] = true
		c.announce("", string(t.Status), "job", update.job.UUID, "ret", t.Minion)
		if len(t.Stdout)+len(t.Stderr) <= maxBatchedOutput {
			small = append(small, t)
		} else if err := c.saveColumns([]fleetdb.Target{t}, columns...); err != nil {
			return err
		}
	}
	return cmp.Or(err, c.saveColumns(small, columns...))
}
