package maintenance

import (
	"cmp"
	"context"
	"errors"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/conductor/controllers"
	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
)

// withdrawn is the reason recorded for a job that a pause or a cancel withdrew before its minion received it.
const withdrawn = "its operation stopped before it started"

// runScript records the script's name and digest before it creates the job, so that no run goes unrecorded.
func (w *worker) runScript(p purpose) func(context.Context, *hostdb.HostTask) error {
	return func(ctx context.Context, task *hostdb.HostTask) error {
		ref, _ := p.fieldsIn(&w.options)
		job := hostjobs.Job{Key: string(p) + "/" + task.Host, Function: protocol.ScriptRun, Args: []string{*ref}}
		record := hostdb.ScriptRun{
			HostOperationID: task.HostOperationID, Host: task.Host, Purpose: string(p), Job: hostjobs.ID(w.op, job.Key),
		}
		outcome, err := w.runJob(ctx, task, &job, func() (err error) {
			job.Script, err = w.pinned(w.db.Read(ctx), p)
			if err != nil {
				return err
			}
			record.Script, record.Digest = job.Script.Ref, job.Script.Digest
			return w.save(ctx, func(tx *gorm.DB) error {
				return tx.Clauses(clause.OnConflict{DoNothing: true}).Create(new(record)).Error
			})
		})
		status := outcome.Status
		switch {
		case status.Final():
		case status == execution.TargetRunning && (isRefusal(err) || errors.Is(err, errStopRequested)):
			status = execution.TargetUnknown
		case isRefusal(err):
			status = execution.TargetUndelivered
		default:
			return err
		}
		return cmp.Or(w.save(ctx, func(tx *gorm.DB) error {
			return tx.Model(&hostdb.ScriptRun{}).Where("job = ?", record.Job).Update("status", status).Error
		}), err)
	}
}

func (w *worker) reboot(ctx context.Context, task *hostdb.HostTask) error {
	job := &hostjobs.Job{Key: "reboot/" + task.Host, Function: protocol.SystemReboot}
	// The phase is stored before this check. So if two controllers are to be rebooted at once, at least one
	// sees the other.
	outcome, err := w.runJob(ctx, task, job, func() error {
		return controllers.RequireOtherControllers(w.db.Read(ctx), task.Host)
	})
	if outcome.Status == execution.TargetUnknown && isRefusal(err) && w.requireHostOf(ctx, task) == nil {
		if status, _ := w.jobs.MinionStatus(ctx, task.Host); status != store.Online {
			return fault.New(fault.Conflict, "it has not come back from its reboot within %s (fleet.timeout). %s",
				w.cfg.Fleet.Timeout, deadHostAdvice(task.Host))
		}
	}
	return err
}

// runJob runs a job on the task's host. prepare is called first, unless an earlier attempt has already
// created the job.
func (w *worker) runJob(
	ctx context.Context, task *hostdb.HostTask, job *hostjobs.Job, prepare func() error,
) (execution.Outcome, error) {
	made, err := w.jobs.Exists(ctx, w.op, job.Key)
	if err == nil && !made {
		err = w.requireHostOf(ctx, task)
		if err == nil {
			err = prepare()
		}
	}
	if err != nil {
		return execution.Outcome{}, err
	}
	wait := w.newWait(task.Host)
	job.Host, job.Deadline = task.Host, w.hostTimeout()
	job.Watch = func(sent bool) error {
		return wait.checkJob(ctx, task, job, sent)
	}
	outcome, err := w.jobs.Run(ctx, w.op, *job)
	if outcome.Reason == withdrawn {
		return outcome, errStopRequested
	} else if outcome.Status.Final() && err != nil {
		// If the host was removed or forced down, that explains the failure better than the job's error.
		err = cmp.Or(w.requireHostOf(ctx, task), err)
	}
	return outcome, err
}

func (w *worker) requireHostOf(ctx context.Context, task *hostdb.HostTask) (err error) {
	if task.HasAgent {
		_, err = requireHost(w.db.Read(ctx), task.Host)
	}
	return err
}

// checkJob is called each second while a job runs. It never stops a job whose minion is online, because a
// patch that is half applied is worse than a finished one.
func (wait *hostWait) checkJob(ctx context.Context, task *hostdb.HostTask, job *hostjobs.Job, sent bool) error {
	status, err := wait.jobs.MinionStatus(ctx, task.Host)
	state, stateErr := wait.state(wait.db.Read(ctx))
	if err := cmp.Or(err, stateErr); err != nil {
		return err
	} else if status == store.Online {
		return wait.setWaiting(ctx, "")
	}
	lost := wait.requireHostOf(ctx, task)
	switch {
	case isRefusal(lost):
		return cmp.Or(wait.jobs.Abandon(ctx, wait.op, job.Key), lost)
	case !sent && state != hostop.Running:
		return wait.jobs.Withdraw(ctx, wait.op, job.Key, withdrawn)
	case job.Function == protocol.SystemReboot && state == hostop.Cancelling:
		// The host may never come back, so a cancel does not wait for it.
		return cmp.Or(wait.jobs.Abandon(ctx, wait.op, job.Key), errStopRequested)
	case status == store.MasterDown:
		return cmp.Or(lost, wait.setWaiting(ctx, "waiting for its master"))
	}
	return cmp.Or(lost, wait.setWaiting(ctx, "waiting for its minion"))
}

// purpose is what a script is for, and the name of its option. The values are stored.
type purpose string

const (
	purposeScript purpose = "script"
	purposeCheck  purpose = "check"
	purposeLife   purpose = "life"
)

var purposes = []purpose{purposeScript, purposeCheck, purposeLife}

// fieldsIn points to this script's fields in the options. *ref is "" if they name no such script.
func (p purpose) fieldsIn(options *hostop.Options) (ref, digest *string) {
	switch p {
	case purposeScript:
		return &options.Script, &options.ScriptDigest
	case purposeCheck:
		return &options.Check, &options.CheckDigest
	}
	return &options.Life.Script, &options.Life.Digest
}

func (p purpose) pin(read *gorm.DB, options *hostop.Options) error {
	ref, digest := p.fieldsIn(options)
	if *ref == "" {
		return nil
	}
	pin, err := store.PinScript(read, *ref, *digest)
	*ref, *digest = pin.Ref, pin.Digest
	return err
}

// pinScripts resolves each script to a digest, so that every host runs the same text.
func pinScripts(read *gorm.DB, options *hostop.Options) error {
	for _, p := range purposes {
		if err := p.pin(read, options); err != nil {
			return err
		}
	}
	return nil
}

// staleScriptError means that a script's pinned text is no longer in the catalogue.
type staleScriptError struct{ error }

func (s staleScriptError) Unwrap() error { return s.error }

// verify makes sure that the catalogue still has the text that a host operation pinned. began is when that
// operation was created.
func (p purpose) verify(read *gorm.DB, options *hostop.Options, began time.Time) error {
	ref, digest := p.fieldsIn(options)
	planned, hadDigest := *ref, *digest != ""
	err := p.pin(read, options)
	// If no digest was stored, the text counts as the planned one if it was added before the operation began.
	if err == nil && planned != "" && !hadDigest {
		_, err = db.One[fleetdb.Script](read.Select("name").Where("digest = ? AND created_at <= ?", *digest, began.UTC()),
			store.ScriptReplaced(planned))
	}
	if !isRefusal(err) {
		return err
	}
	option := map[purpose]string{
		purposeScript: "--script NAME", purposeCheck: "--check NAME", purposeLife: "--life CHECK",
	}[p]
	return staleScriptError{
		fault.New(fault.Conflict, "%v Say what is to run instead: resume with %s.", store.ScriptReplaced(planned), option),
	}
}

func (w *worker) pinned(read *gorm.DB, p purpose) (execution.PinnedScript, error) {
	options := w.options
	err := p.verify(read, &options, w.hostOp.CreatedAt)
	ref, digest := p.fieldsIn(&options)
	return execution.PinnedScript{Ref: *ref, Digest: *digest}, err
}

func (w *worker) requireScripts(read *gorm.DB) error {
	for _, p := range purposes {
		if _, err := w.pinned(read, p); err != nil {
			return err
		}
	}
	return nil
}
