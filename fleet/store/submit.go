package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/audit"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/target"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/natural"
)

// Spec asks for a job.
type Spec struct {
	// ID, when set, makes the request safe to repeat: if a job already has this id, no new one is made.
	ID       string
	Kind     target.Kind
	Target   string
	Function string
	Args     [][]byte
	// Script, if set, is the only text that script.run may run.
	Script execution.PinnedScript
	// Timeout and Deadline default to the settings if they are 0. The default Deadline is at least the Timeout
	// that is given here.
	Timeout, Deadline time.Duration
	// Batch is how many minions run the job at a time, as a count or a percentage. "" means all of them.
	Batch         string
	StopOnFailure bool
	// Guard, if set, may refuse the job. It runs in the transaction that would store the job, so no cancel can
	// come between the two.
	Guard func(*gorm.DB) error
}

// Dispatch is a job that has been stored. If the request repeated an earlier one, only Job is set.
type Dispatch struct {
	Job fleetdb.Job
	// Minions are the targets, with the status that each had before anything was sent.
	Minions []Minion
	// Skipped names the hypervisors that the target would match, if they had minions.
	Skipped []string
}

// Submit stores a job with a row for each target.
func (s *Store) Submit(ctx context.Context, by cloud.Caller, spec Spec) (Dispatch, error) {
	if s.localRoster != nil && spec.ID != "" {
		// A local job is later copied to the cloud's database, where another job may have the same id. So its id
		// is derived from the cluster's name as well.
		spec.ID = uuid.NewSHA1(uuid.NameSpaceOID, []byte(s.cfg.Cluster+"/"+spec.ID)).String()
	}
	job := fleetdb.Job{
		UUID:          cmp.Or(spec.ID, uuid.NewString()),
		Caller:        by,
		TargetKind:    string(cmp.Or(spec.Kind, target.Glob)),
		Target:        spec.Target,
		Function:      spec.Function,
		Args:          spec.Args,
		StopOnFailure: spec.StopOnFailure,
		Timeout:       cmp.Or(spec.Timeout, s.cfg.Timeout.Duration),
		Deadline:      cmp.Or(spec.Deadline, max(spec.Timeout, s.cfg.Deadline.Duration)),
	}
	id, err := uuid.Parse(job.UUID)
	if err != nil || id.String() != job.UUID {
		return Dispatch{}, fault.New(fault.Invalid, "A job's id must be a UUID in lower case.")
	}
	if spec.ID != "" {
		earlier, found, err := findDuplicate(s.db.Read(ctx), job)
		if found || err != nil {
			return Dispatch{Job: earlier}, err
		}
	}
	roster, err := s.Roster(ctx, "")
	if err := cmp.Or(protocol.CheckCall(job.Function, job.Args, s.cfg.ScriptsOnly), err); err != nil {
		return Dispatch{}, err
	}
	if job.Function == protocol.ScriptRun {
		script, err := findScript(roster.Scripts, string(job.Args[0]))
		if spec.Script.Digest != "" {
			script, err = findPinned(roster.Scripts, spec.Script)
		}
		if err != nil {
			return Dispatch{}, fault.AsInvalid(err)
		}
		job.ScriptVersion, job.ScriptDigest = script.Version, script.Digest
	}
	minions, skipped, err := roster.match(spec.Kind, spec.Target)
	if err == nil && len(minions) == 0 {
		err = fault.New(fault.Invalid, "No minion matches the %s %.200q, of the %d whose keys are accepted.",
			job.TargetKind, job.Target, len(roster.Minions))
	}
	if err != nil {
		return Dispatch{}, err
	}
	job.BatchSize, err = batchSize(spec.Batch, len(minions))
	if err != nil {
		return Dispatch{}, err
	}
	job, err = s.create(ctx, job, minions, spec.Guard)
	return Dispatch{job, minions, skipped}, err
}

func batchSize(batch string, targets int) (int, error) {
	if batch == "" {
		return 0, nil
	}
	count, isPercentage := strings.CutSuffix(batch, "%")
	n, err := strconv.ParseFloat(count, 64)
	switch {
	case err == nil && isPercentage && n > 0 && n <= 100:
		return max(1, int(n*float64(targets)/100)), nil
	case err == nil && !isPercentage && n >= 1 && n == float64(int32(n)):
		return int(n), nil
	}
	return 0, fault.New(fault.Invalid, "The batch is %.50q, but must be a count such as 5 or a percentage such as 10%%.",
		batch)
}

// Retry runs an ended job again as a new job, on the targets that did not succeed and with the same version
// of its script.
func (s *Store) Retry(ctx context.Context, by cloud.Caller, id string) (Dispatch, error) {
	job, err := findJob(s.db.Read(ctx), id)
	if err != nil {
		return Dispatch{}, err
	}
	if job.FinishedAt == nil {
		return Dispatch{}, fault.New(fault.Conflict, "Job %s has not ended. Wait for it, or cancel it.", job.UUID)
	}
	var names []string
	err = targetsOf(s.db.Read(ctx), job.ID).Where("status <> ?", execution.TargetOK).
		Order("minion").Pluck("minion", &names).Error
	roster, rosterErr := s.Roster(ctx, "")
	if err := cmp.Or(err, rosterErr, protocol.CheckCall(job.Function, job.Args, s.cfg.ScriptsOnly)); err != nil {
		return Dispatch{}, err
	}
	if len(names) == 0 {
		return Dispatch{}, fault.New(fault.Conflict, "Job %s succeeded on every target, so there is nothing to retry.",
			job.UUID)
	}
	if job.ScriptDigest != "" &&
		!slices.ContainsFunc(roster.Scripts, func(v ScriptVersion) bool { return v.Digest == job.ScriptDigest }) {
		return Dispatch{}, fault.New(fault.Conflict, "The script of job %s has been deleted.", job.UUID)
	}
	minions := make([]Minion, len(names))
	for i, name := range names {
		// A minion whose key is gone stays a target, so that the retry cannot succeed without it.
		minions[i] = *cmp.Or(roster.Find(name), &Minion{Minion: target.Minion{Name: name}, Status: Offline})
	}
	job.RetryOf = job.UUID
	job.ID, job.UUID, job.Caller = 0, uuid.NewString(), by
	job.FinishedAt, job.Recorded = nil, 0
	job.TargetKind, job.Target = string(target.List), strings.Join(names, ",")
	job, err = s.create(ctx, job, minions, nil)
	return Dispatch{Job: job, Minions: minions}, err
}

func (s *Store) create(
	ctx context.Context, wanted fleetdb.Job, minions []Minion, guard func(*gorm.DB) error,
) (job fleetdb.Job, err error) {
	slices.SortFunc(minions, func(a, b Minion) int { return natural.Compare(a.Name, b.Name) })
	wanted.Local, wanted.CreatedAt = s.localRoster != nil, db.Now()
	err = s.write(ctx, func(c *change) (err error) {
		var found bool
		job, found, err = findDuplicate(c.tx, wanted)
		if found || err != nil {
			return err
		}
		if guard != nil {
			if err := guard(c.tx); err != nil {
				return err
			}
		}
		// The script may have been deleted since the roster was read.
		if wanted.ScriptDigest != "" && !wanted.Local {
			if _, err := PinScript(c.tx, string(wanted.Args[0]), wanted.ScriptDigest); err != nil {
				return err
			}
		}
		job = wanted
		if err := c.insertJob(&job, len(minions)); err != nil {
			return err
		}
		targets := make([]fleetdb.Target, len(minions))
		for i, m := range minions {
			t := &targets[i]
			t.JobID, t.Minion, t.Cluster = job.ID, m.Name, m.Cluster
			t.Revision, t.Status = c.Revision, execution.TargetHeld
			t.Batch = i / cmp.Or(job.BatchSize, len(minions))
			if t.Batch == 0 {
				t.Status, t.Due = execution.TargetQueued, c.Now+job.Deadline.Milliseconds()
				c.clusters[m.Cluster] = true
			}
		}
		err = insertAll(c.tx, targets)
		if err != nil || job.RetryOf == "" {
			return err
		}
		return c.endTargets(execution.TargetUndelivered, "its key is no longer accepted",
			"job_id = ? AND cluster = ''", job.ID)
	})
	return job, err
}

func (c *change) insertJob(job *fleetdb.Job, targets int) error {
	call := []string{job.Function}
	for _, arg := range job.Args {
		call = append(call, strconv.Quote(string(arg)))
	}
	minions := english.Plural(targets, "minion", "")
	detail := fmt.Sprintf("on %s (%s %.200q): %s", minions, job.TargetKind, job.Target, strings.Join(call, " "))
	if job.ScriptDigest != "" {
		detail = fmt.Sprintf("version %d, SHA-256 %s, %s", job.ScriptVersion, job.ScriptDigest, detail)
	}
	if job.Local {
		detail = "through a master's socket at " + job.CreatedAt.Format(time.RFC3339) + ", " + detail
	}
	c.announce(job.Caller.UserName, job.Function+" on "+minions, "job", job.UUID, "new")
	return cmp.Or(c.tx.Create(job).Error, audit.Record(c.tx, job.Caller, "job.create", job.UUID, detail))
}
