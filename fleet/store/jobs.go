package store

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/fault"
)

// maxProgressBytes is about how much output one Progress carries.
const maxProgressBytes = 2 << 20

var idPrefix = regexp.MustCompile(`^[0-9a-f-]{4,36}$`)

func noJob(id string) error { return fault.New(fault.NotFound, "No job has the id %.40q.", id) }

// findJob finds a job by its id, or by a unique prefix of it.
func findJob(query *gorm.DB, id string) (fleetdb.Job, error) {
	if !idPrefix.MatchString(id) {
		return fleetdb.Job{}, noJob(id)
	}
	jobs, err := db.All[fleetdb.Job](query.Where("uuid >= ? AND uuid < ?", id, id+"~").Limit(2))
	switch {
	case err != nil || len(jobs) == 0:
		return fleetdb.Job{}, cmp.Or(err, noJob(id))
	case len(jobs) > 1:
		return fleetdb.Job{}, fault.New(fault.Invalid, "Several jobs' ids start with %s.", id)
	}
	return jobs[0], nil
}

// findDuplicate returns the job that an earlier request with the same id made. It fails if that job has
// another function, target or arguments.
func findDuplicate(query *gorm.DB, wanted fleetdb.Job) (job fleetdb.Job, found bool, err error) {
	job, err = db.One[fleetdb.Job](query.Where("uuid = ?", wanted.UUID), nil)
	if job.ID != 0 &&
		(job.Function != wanted.Function || job.Target != wanted.Target ||
			!slices.EqualFunc(job.Args, wanted.Args, bytes.Equal)) {
		err = fault.New(fault.Conflict, "A different job has the id %s.", job.UUID)
	}
	return job, job.ID != 0, err
}

func targetsOf(query *gorm.DB, jobID int64) *gorm.DB {
	return query.Model(&fleetdb.Target{}).Where("job_id = ?", jobID)
}

// Tally counts a job's targets by their status.
type Tally map[execution.TargetStatus]int

func (t Tally) String() string {
	var counts []string
	for status, n := range t {
		counts = append(counts, fmt.Sprint(status, " ", n))
	}
	return summary(counts)
}

// summary joins the parts in sorted order, and truncates the text to fit an event's detail.
func summary(parts []string) string {
	slices.Sort(parts)
	return fmt.Sprintf("%.4000s", strings.Join(parts, ", "))
}

func tallies(query *gorm.DB, jobIDs ...int64) (map[int64]Tally, error) {
	type count struct {
		JobID  int64
		Status execution.TargetStatus
		N      int
	}
	counts, err := db.All[count](query.Model(&fleetdb.Target{}).
		Select("job_id, status, COUNT(*) AS n").Where("job_id IN ?", jobIDs).Group("job_id, status"))
	byJob := map[int64]Tally{}
	for _, c := range counts {
		if byJob[c.JobID] == nil {
			byJob[c.JobID] = Tally{}
		}
		byJob[c.JobID][c.Status] = c.N
	}
	return byJob, err
}

// Jobs lists jobs, newest first, with a tally under each one's ID.
func (s *Store) Jobs(ctx context.Context, page db.Page) ([]fleetdb.Job, map[int64]Tally, error) {
	if err := s.EndOverdue(ctx); err != nil {
		return nil, nil, err
	}
	jobs, err := db.Paged[fleetdb.Job](s.db.Read(ctx), s.db.Read(ctx),
		page, db.Order{By: "id", Marker: "uuid", Descending: true})
	ids := make([]int64, len(jobs))
	for i, job := range jobs {
		ids[i] = job.ID
	}
	counts, countErr := tallies(s.db.Read(ctx), ids...)
	return jobs, counts, cmp.Or(err, countErr)
}

// Progress is what has happened to a job between two revisions.
type Progress struct {
	Job      fleetdb.Job
	Revision int64
	// More means that there is more to read at once, even if the job has ended.
	More    bool
	Targets []fleetdb.Target
	Chunks  []fleetdb.Chunk
}

// Follow returns what has happened to a job after a revision. If nothing has, it waits up to timeout.
func (s *Store) Follow(ctx context.Context, id string, after int64, timeout time.Duration) (p Progress, err error) {
	if timeout == 0 {
		if err := s.EndOverdue(ctx); err != nil {
			return p, err
		}
	}
	err = s.await(ctx, timeout, func() (bool, error) {
		p, err = s.progress(ctx, id, after)
		return p.Job.FinishedAt != nil || len(p.Targets)+len(p.Chunks) > 0, err
	})
	return p, err
}

func (s *Store) progress(ctx context.Context, id string, after int64) (p Progress, err error) {
	// The job is read before its targets, so that a job which shows as ended comes with all of its results.
	p.Job, err = findJob(s.db.Read(ctx), id)
	if err != nil {
		return p, err
	}
	now, err := readCounters(s.db.Read(ctx))
	p.Revision = now.Revision
	if err != nil || p.Revision == after {
		return p, err
	}
	type revisionSize struct{ Revision, Bytes int64 }
	changes := s.db.Read(ctx).Raw(
		`SELECT revision, COALESCE(LENGTH(stdout), 0) + COALESCE(LENGTH(stderr), 0) AS n FROM fleet_targets WHERE job_id = ? AND revision > ?
		UNION ALL SELECT revision, LENGTH(data) FROM fleet_chunks WHERE job_id = ? AND revision > ?`,
		p.Job.ID, after, p.Job.ID, after)
	sizes, err := db.All[revisionSize](s.db.Read(ctx).Table("(?) AS changes", changes).
		Select("revision, SUM(n) AS bytes").Group("revision").Order("revision"))
	if err != nil || len(sizes) == 0 {
		return p, err
	}
	changed := s.db.Read(ctx).Where("job_id = ? AND revision > ?", p.Job.ID, after)
	var total int64
	for _, w := range sizes[:len(sizes)-1] {
		total += w.Bytes
		if total > maxProgressBytes {
			p.Revision, p.More, changed = w.Revision, true, changed.Where("revision <= ?", w.Revision)
			break
		}
	}
	changed = changed.Session(&gorm.Session{})
	if p.Job.FinishedAt == nil {
		p.Chunks, err = db.All[fleetdb.Chunk](changed.Order("id"))
	}
	targets, targetsErr := db.All[fleetdb.Target](changed)
	p.Targets = targets
	return p, cmp.Or(err, targetsErr)
}

// Cancel ends the targets that have not been sent the job, and tells the others to stop it.
func (s *Store) Cancel(ctx context.Context, by cloud.Caller, id string) error {
	return s.write(ctx, func(c *change) error {
		job, err := findJob(c.tx, id)
		if err == nil && job.FinishedAt != nil {
			err = fault.New(fault.Conflict, "Job %s has ended already.", job.UUID)
		}
		if err != nil {
			return err
		}
		return cmp.Or(
			c.record(by, "job", job.UUID, "cancel", ""),
			c.endTargets(execution.TargetCancelled, "it was cancelled before it started",
				"job_id = ? AND status IN ?", job.ID, notSent),
			c.updateTargets(fleetdb.Target{Cancelling: true}, "job_id = ? AND status = ?", job.ID, execution.TargetRunning))
	})
}

// Withdraw cancels a job on the minions that have not been sent it, and lets it run on the others.
func (s *Store) Withdraw(ctx context.Context, id, reason string) error {
	return s.write(ctx, func(c *change) error {
		job, err := findJob(c.tx, id)
		if err != nil {
			return err
		}
		return c.endTargets(execution.TargetCancelled, reason, "job_id = ? AND status IN ?", job.ID, notSent)
	})
}
