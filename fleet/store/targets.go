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
	// maxSharedOutput keeps a statement well inside a database's packet.
	maxSharedOutput = 16 << 10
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
	if _, known := c.news[job.ID]; !known {
		c.news[job.ID] = targetUpdate{job, map[string]claim{}, map[string]execution.Outcome{}}
	}
	return c.news[job.ID]
}

// among returns the targets of those minions that meet a condition, without their output.
func among[T any](
	c *change, job *fleetdb.Job, minions map[string]T, condition string, values ...any,
) ([]fleetdb.Target, error) {
	if len(minions) == 0 {
		return nil, nil
	}
	return db.All[fleetdb.Target](targetsOf(c.tx, job.ID).Select("job_id, minion, due").
		Where("minion IN ?", slices.Collect(maps.Keys(minions))).Where(condition, values...))
}

// rewrite sets columns of existing targets, each to its own values.
func (c *change) rewrite(targets []fleetdb.Target, columns ...string) error {
	upsert := clause.OnConflict{
		Columns: []clause.Column{{Name: "job_id"}, {Name: "minion"}}, DoUpdates: clause.AssignmentColumns(columns),
	}
	return insertAll(c.tx.Clauses(upsert), targets)
}

func (c *change) writeClaims(n targetUpdate) error {
	targets, err := among(c, n.job, n.claims, "status = ? AND due > ?", execution.TargetQueued, c.Now)
	for i := range targets {
		t, claim := &targets[i], n.claims[targets[i].Minion]
		t.Status, t.Holder, t.Revision, t.StartedAt = execution.TargetRunning, claim.holder, c.Revision, new(db.Now())
		t.StartBy = max(t.Due, c.Now+minDelivery.Milliseconds())
		t.Due = t.StartBy + (n.job.Timeout + resultGrace).Milliseconds()
		*claim.granted = Assignment{
			JobID: t.JobID, Minion: t.Minion, Revision: t.Revision, Status: t.Status, StartBy: t.StartBy, Holder: t.Holder,
		}
	}
	return cmp.Or(err, c.rewrite(targets, "status", "holder", "revision", "started_at", "start_by", "due"))
}

func (c *change) writeResults(n targetUpdate) error {
	columns := []string{
		"status", "exit_code", "stdout", "stderr", "truncated", "reason", "presumed", "revision", "finished_at",
	}
	targets, err := among(c, n.job, n.results, "(status = ? OR presumed)", execution.TargetRunning)
	var small []fleetdb.Target
	for _, t := range targets {
		t.Outcome, t.Revision, t.FinishedAt = n.results[t.Minion], c.Revision, new(db.Now())
		c.unsettled[n.job.UUID] = true
		c.announce("", string(t.Status), "job", n.job.UUID, "ret", t.Minion)
		if len(t.Stdout)+len(t.Stderr) <= maxSharedOutput {
			small = append(small, t)
		} else if err := c.rewrite([]fleetdb.Target{t}, columns...); err != nil {
			return err
		}
	}
	return cmp.Or(err, c.rewrite(small, columns...))
}
