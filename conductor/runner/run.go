package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wire"
)

// Run is an operation that is being run by the conductor which holds its lease.
type Run[S any] struct {
	// Operation is for reading. Changes to State are stored with the step's outcome.
	Operation operationdb.Operation
	State     S

	runner   *Runner
	workflow *Workflow[S]
	progress wire.Progress
	waiting  fault.Error
	// panics counts the consecutive attempts that have panicked.
	panics int
}

// Subject is what the operation works on.
func (run *Run[S]) Subject() string { return run.Operation.Subject }

// Lane is the lane in which the operation runs.
func (run *Run[S]) Lane() operation.Lane { return run.Operation.Lane }

// Fence is sent with this attempt's tasks, so that an agent can refuse those of an earlier attempt.
func (run *Run[S]) Fence() wire.Fence {
	return wire.Fence{Generation: run.Operation.Generation, Epoch: run.Operation.Epoch, Sequence: run.Operation.Sequence}
}

// Report records the step's progress, and why it is held up if it is. The record is only for display, so a
// failure to write it does not fail the step.
func (run *Run[S]) Report(ctx context.Context, progress wire.Progress, waiting *fault.Error) {
	reason := *cmp.Or(waiting, &fault.Error{})
	if progress == run.progress && reason == run.waiting {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err := run.runner.db.Tx(ctx, func(tx *gorm.DB) error {
		if err := run.lock(tx); err != nil {
			return err
		}
		step := operationdb.Step{BytesDone: progress.Done, BytesTotal: progress.Total, Waiting: waiting}
		return updateOpenStep(tx, run.Operation.ID, step, "bytes_done", "bytes_total", "waiting")
	})
	if err == nil {
		run.progress, run.waiting = progress, reason
	}
}

// SetFinalProgress sets the count of bytes that is stored with the step's outcome.
func (run *Run[S]) SetFinalProgress(progress wire.Progress) { run.progress = progress }

// Update commits a change to the state together with other writes, if this run still holds the lease.
// fn works on a copy of the run, which replaces it once the transaction has committed.
func (run *Run[S]) Update(ctx context.Context, fn func(*gorm.DB, *Run[S]) error) error {
	return run.commit(ctx, func(tx *gorm.DB, next *Run[S]) error {
		if err := next.lock(tx); err != nil {
			return err
		}
		return fn(tx, next)
	})
}

// commit is Update without locking the row first. If the lease is lost, the final save fails and rolls the
// whole transaction back.
func (run *Run[S]) commit(ctx context.Context, fn func(*gorm.DB, *Run[S]) error) error {
	data, err := json.Marshal(run.State)
	if err != nil {
		return err
	}
	var next Run[S]
	err = run.runner.db.Tx(ctx, func(tx *gorm.DB) error {
		next = Run[S]{Operation: run.Operation, runner: run.runner, workflow: run.workflow, progress: run.progress}
		if err := json.Unmarshal(data, &next.State); err != nil {
			return err
		}
		if err := fn(tx, &next); err != nil {
			return err
		}
		return next.save(tx)
	})
	if err == nil {
		run.Operation, run.State = next.Operation, next.State
	}
	return err
}

func (w *Workflow[S]) drive(ctx context.Context, r *Runner, op operationdb.Operation) error {
	run, err := w.load(r, op)
	if err != nil {
		return err
	}
	delay := backoff.Delay{Min: 100 * time.Millisecond, Max: maxRetryPause}
	for run.Operation.FinishedAt == nil {
		again, err := run.attempt(ctx)
		if err != nil {
			return err
		}
		if !again {
			delay.Reset()
			run.progress, run.waiting, run.panics = wire.Progress{}, fault.Error{}, 0
		} else if err := delay.Wait(ctx); err != nil {
			return err
		}
	}
	metrics.Operations.WithLabelValues(w.Kind, string(run.Operation.State)).Inc()
	if w.Ended != nil {
		w.Ended(run)
	}
	r.NoteEnd(ctx, run.Subject())
	r.log.InfoContext(ctx, "an operation has ended",
		"kind", w.Kind, "subject", run.Subject(), "state", run.Operation.State)
	return nil
}

// attempt runs the present step or undo once and records the outcome.
func (run *Run[S]) attempt(ctx context.Context) (again bool, err error) {
	step := &run.workflow.Steps[run.workflow.index(run.Operation.Step)]
	work, undoing := step.Do, run.Operation.State == operationdb.Undoing
	if undoing {
		work = step.Undo
	}
	attempt := Attempt{
		Kind: run.workflow.Kind, Subject: run.Subject(), Step: step.Name, Host: step.host(&run.State), Undoing: undoing,
	}
	began := time.Now()
	err = panics.Catch(ctx, run.runner.log, func() error {
		return run.runner.Interceptor.Attempt(ctx, attempt, func() error {
			if follower := run.runner.Follower; follower != nil {
				if err := follower.BeforeAttempt(ctx, attempt, run.lock); err != nil {
					return err
				}
			}
			return work(ctx, run)
		})
	})
	if !undoing {
		metrics.StepSeconds.WithLabelValues(attempt.Kind, step.Name).Observe(time.Since(began).Seconds())
	}
	if ctx.Err() != nil || errors.Is(err, errLeaseLost) {
		return false, errors.Join(ctx.Err(), err)
	}
	run.panics++
	if !panics.Caught(err) {
		run.panics = 0
	} else if run.panics >= maxPanics {
		return false, err
	}
	if undoing && errors.Is(err, ErrTookEffect) {
		return false, run.saveOutcome(ctx, func(tx *gorm.DB, next *Run[S]) error {
			next.Operation.State = operationdb.Doing
			return next.advance(tx, fault.New(fault.Conflict, "%s, so the operation goes on", ErrTookEffect))
		})
	}
	cause := fault.From(err)
	record := func(tx *gorm.DB, next *Run[S]) error { return next.advance(tx, cause) }
	if cause != nil {
		run.runner.log.WarnContext(ctx, "a step failed", "kind", run.Operation.Kind, "subject", run.Subject(),
			"step", step.Name, "undoing", undoing, "host", step.host(&run.State), "error", err)
	}
	switch {
	case cause == nil, isTolerated(err) && cause.Kind != fault.Unavailable:
	case cause.Kind == fault.Unavailable, undoing, step.Irreversible, step.UndoOnlyIf != nil && !step.UndoOnlyIf(err):
		again, run.waiting = true, *cause
		record = func(tx *gorm.DB, _ *Run[S]) error {
			return updateOpenStep(tx, run.Operation.ID, operationdb.Step{Waiting: cause}, "waiting")
		}
	default:
		record = func(tx *gorm.DB, next *Run[S]) error { return next.beginUndo(tx, cause) }
	}
	return again, run.saveOutcome(ctx, record)
}

// saveOutcome is Update that retries until the database answers. Losing an outcome would run the step again.
func (run *Run[S]) saveOutcome(ctx context.Context, fn func(*gorm.DB, *Run[S]) error) error {
	// The first try uses commit, which needs one statement fewer. The retries use Update, which tells a lost
	// lease from other failures.
	if run.commit(ctx, fn) == nil {
		return nil
	}
	delay := backoff.Delay{Min: 50 * time.Millisecond, Max: 2 * time.Second}
	for {
		err := run.Update(ctx, fn)
		if err == nil || errors.Is(err, errLeaseLost) || delay.Wait(ctx) != nil {
			return err
		}
		run.runner.log.WarnContext(ctx, "cannot record a step's outcome yet", "subject", run.Subject(), "error", err)
	}
}
