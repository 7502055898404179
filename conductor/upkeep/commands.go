package upkeep

import (
	"cmp"
	"context"
	"errors"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// withdrawn is the reason of a job that a pause or a cancel took back before its minion had it.
const withdrawn = "its operation stopped before it started"

// runScript records the text before the job is made, so that no run goes unrecorded.
func (w *worker) runScript(p purpose) func(context.Context, *db.Turn) error {
	return func(ctx context.Context, turn *db.Turn) error {
		ref, _ := p.in(&w.terms)
		job := hostjobs.Job{Key: string(p) + "/" + turn.Host, Function: protocol.ScriptRun, Args: []string{*ref}}
		record := db.ScriptRun{UpkeepID: turn.UpkeepID, Host: turn.Host, Purpose: string(p), Job: hostjobs.ID(w.op, job.Key)}
		outcome, err := w.command(ctx, turn, &job, func() (err error) {
			if job.Script, err = w.pinned(w.db.Read(ctx), p); err != nil {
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
		case status == cloud.TargetRunning && (isVerdict(err) || errors.Is(err, errHalted)):
			status = cloud.TargetUnknown
		case isVerdict(err):
			status = cloud.TargetUndelivered
		default:
			return err
		}
		return cmp.Or(w.save(ctx, func(tx *gorm.DB) error {
			return tx.Model(&db.ScriptRun{}).Where("job = ?", record.Job).Update("status", status).Error
		}), err)
	}
}

func (w *worker) reboot(ctx context.Context, turn *db.Turn) error {
	// The phase is stored first, so of two controllers that are to be rebooted at once, one sees the other.
	outcome, err := w.command(ctx, turn, &hostjobs.Job{Key: "reboot/" + turn.Host, Function: protocol.SystemReboot}, func() error {
		return requireOtherControllers(w.db.Read(ctx), turn.Host)
	})
	if outcome.Status == cloud.TargetUnknown && isVerdict(err) && w.requireHostOf(ctx, turn) == nil {
		if status, _ := w.jobs.Status(ctx, turn.Host); status != store.Online {
			return fault.New(fault.Conflict, "it has not come back from its reboot within %s (fleet.timeout). %s", w.cfg.Fleet.Timeout, ifDead(turn.Host))
		}
	}
	return err
}

// command runs a job on the turn's host. first is called only if no earlier conductor has made the job.
func (w *worker) command(ctx context.Context, turn *db.Turn, job *hostjobs.Job, first func() error) (cloud.Outcome, error) {
	made, err := w.jobs.Made(ctx, w.op, job.Key)
	if err == nil && !made {
		if err = w.requireHostOf(ctx, turn); err == nil {
			err = first()
		}
	}
	if err != nil {
		return cloud.Outcome{}, err
	}
	v := w.vigil(turn.Host)
	job.Host, job.Deadline, job.Watch = turn.Host, w.patience(), func(sent bool) error { return v.overJob(ctx, turn, job, sent) }
	outcome, err := w.jobs.Run(ctx, w.op, *job)
	if outcome.Reason == withdrawn {
		return outcome, errHalted
	} else if outcome.Status.Final() && err != nil {
		err = cmp.Or(w.requireHostOf(ctx, turn), err) // the better reason
	}
	return outcome, err
}

func (w *worker) requireHostOf(ctx context.Context, turn *db.Turn) (err error) {
	if turn.HasAgent {
		_, err = requireHost(w.db.Read(ctx), turn.Host)
	}
	return err
}

// overJob never cuts a job short while its minion is there: half a patch is worse than a whole one.
func (v *vigil) overJob(ctx context.Context, turn *db.Turn, job *hostjobs.Job, sent bool) error {
	status, err := v.jobs.Status(ctx, turn.Host)
	state, stateErr := v.state(v.db.Read(ctx))
	if err := cmp.Or(err, stateErr); err != nil {
		return err
	} else if status == store.Online {
		return v.say(ctx, "")
	}
	lost := v.requireHostOf(ctx, turn)
	switch {
	case isVerdict(lost):
		return cmp.Or(v.jobs.Abandon(ctx, v.op, job.Key), lost)
	case !sent && state != cloud.UpkeepRunning:
		return v.jobs.Withdraw(ctx, v.op, job.Key, withdrawn)
	case job.Function == protocol.SystemReboot && state == cloud.UpkeepCancelling: // the host may never come back
		return cmp.Or(v.jobs.Abandon(ctx, v.op, job.Key), errHalted)
	case status == store.MasterDown:
		return cmp.Or(lost, v.say(ctx, "waiting for its master"))
	}
	return cmp.Or(lost, v.say(ctx, "waiting for its minion"))
}
