package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wakeup"
)

const maxRetryPause = 10 * time.Second

// ErrTooLate is returned by Cancel for an operation that has ended or has reached its CancelBefore step.
var ErrTooLate = errors.New("the operation can no longer be cancelled")

// workflow is a Workflow of any state.
type workflow interface {
	drive(context.Context, *Runner, operationdb.Operation) error
	cancel(*gorm.DB, *Runner, operationdb.Operation, *fault.Error) (operationdb.Operation, error)
}

// Runner runs the operations whose leases one conductor holds.
type Runner struct {
	// Interceptor may be replaced before any workflow is registered.
	Interceptor Interceptor
	// Abandoned runs in the transaction that ends an operation whose data cannot be read, or which keeps
	// panicking.
	Abandoned func(*gorm.DB, operationdb.Operation, *fault.Error) error
	// Follower may be set before Serve.
	Follower Follower

	db  *db.DB
	log *slog.Logger
	// id is this runner's name in the leases that it holds.
	id        string
	workflows map[string]workflow
	// enqueued is set by Enqueue, and has a sweep follow the end of the next operation.
	enqueued atomic.Bool

	alive   context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu   sync.Mutex
	held map[int64]*lease
	// ended is closed, and replaced, whenever a run ends.
	ended chan struct{}
	wake  wakeup.Signal
}

// New returns a runner. Register its workflows, then call Serve.
func New(database *db.DB, log *slog.Logger) *Runner {
	r := &Runner{
		Interceptor: noInterceptor{}, db: database, log: log, id: uuid.NewString(), workflows: map[string]workflow{},
		held: map[int64]*lease{}, ended: make(chan struct{}), wake: wakeup.New(),
	}
	r.alive, r.stop = context.WithCancel(context.Background())
	return r
}

// Register lets the runner run operations of a workflow.
func Register[S any](r *Runner, w *Workflow[S]) *Workflow[S] {
	r.workflows[w.Kind] = w
	names := make([]string, len(w.Steps))
	for i, step := range w.Steps {
		names[i] = step.Name
	}
	r.Interceptor.Registered(w.Kind, names)
	return w
}

// Start stores a new operation in the caller's transaction, and returns it for Launch once that has
// committed. If Launch never comes, some runner picks it up when its lease lapses.
func Start[S any](
	tx *gorm.DB, r *Runner, w *Workflow[S], op operationdb.Operation, state S,
) (operationdb.Operation, error) {
	op.Kind, op.State, op.Owner = w.Kind, operationdb.Doing, r.id
	op.Epoch++
	if err := tx.Create(&op).Error; err != nil {
		return op, err
	}
	run := &Run[S]{Operation: op, State: state, runner: r, workflow: w}
	if err := run.forward(tx, 0); err != nil {
		return op, err
	}
	err := run.save(tx)
	return run.Operation, err
}

// Enqueue is Start for an operation that nobody will Launch. The next sweep of any runner takes it.
func Enqueue[S any](tx *gorm.DB, r *Runner, w *Workflow[S], op operationdb.Operation, state S) error {
	op, err := Start(tx, r, w, op, state)
	if err != nil {
		return err
	}
	r.enqueued.Store(true)
	return db.Update(tx, &operationdb.Operation{ID: op.ID}, "lease_until")
}

// Launch runs an operation whose lease this runner has just taken.
func (r *Runner) Launch(op operationdb.Operation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier := r.held[op.ID]
	if r.alive.Err() != nil || earlier != nil && earlier.epoch >= op.Epoch {
		return
	}
	if earlier != nil {
		earlier.release()
	}
	ctx, release := context.WithCancel(requestid.With(r.alive, op.RequestID))
	mine := &lease{epoch: op.Epoch, release: release}
	r.held[op.ID] = mine
	r.workers.Go(func() {
		defer r.drop(op.ID, mine)
		err := panics.Catch(ctx, r.log, func() error { return r.workflows[op.Kind].drive(ctx, r, op) })
		if r.enqueued.Swap(false) {
			r.Wake()
		}
		if isBroken(err) || panics.Caught(err) {
			err = r.abandon(ctx, op, err)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, errLeaseLost) {
			r.log.ErrorContext(ctx, "cannot run an operation", "kind", op.Kind, "subject", op.Subject, "error", err)
		}
	})
}

func (r *Runner) drop(id int64, l *lease) {
	l.release()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held[id] == l {
		delete(r.held, id)
	}
	close(r.ended)
	r.ended = make(chan struct{})
}

// NextEnd returns a channel that is closed when the next of this runner's operations ends.
func (r *Runner) NextEnd() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended
}

func lockOperation(tx *gorm.DB, id int64) (operationdb.Operation, error) {
	return db.One[operationdb.Operation](db.Locked(tx).Where("id = ?", id),
		fmt.Errorf("operation %d: %w", id, db.ErrNoRow))
}

// Cancel takes an operation over from whoever runs it, and undoes it. It races with the operation reaching
// its CancelBefore step, and the row's lock decides which of the two commits first. allow runs in the same
// transaction, and may refuse.
func (r *Runner) Cancel(ctx context.Context, id int64, cause *fault.Error, allow func(*gorm.DB) error) error {
	var op operationdb.Operation
	err := r.db.Tx(ctx, func(tx *gorm.DB) (err error) {
		if err := allow(tx); err != nil {
			return err
		}
		op, err = lockOperation(tx, id)
		if err != nil {
			return err
		}
		op, err = r.workflows[op.Kind].cancel(tx, r, op, cause)
		return err
	})
	if err == nil && op.ID != 0 {
		r.Launch(op)
	}
	return err
}

// cancel returns the operation to Launch, or the zero Operation if it had been cancelled before.
func (w *Workflow[S]) cancel(
	tx *gorm.DB, r *Runner, op operationdb.Operation, cause *fault.Error,
) (operationdb.Operation, error) {
	if op.FinishedAt != nil || op.State == operationdb.Doing && w.index(op.Step) >= w.index(w.CancelBefore) {
		return op, ErrTooLate
	}
	if op.Failure != nil && op.Failure.Cancelled {
		return operationdb.Operation{}, nil
	}
	if err := r.takeLease(tx, &op); err != nil {
		return op, err
	}
	run, err := w.load(r, op)
	if err != nil {
		return op, err
	}
	if op.State == operationdb.Doing {
		err = run.beginUndo(tx, cause)
	} else {
		// It is already being undone. The original cause stays, since the undos depend on it.
		run.Operation.Failure.Cancelled = true
	}
	if err != nil {
		return op, err
	}
	err = run.save(tx)
	return run.Operation, err
}

// Supersede ends an operation where it stands, with no undo. It is for a later operation that cleans up after
// this one.
func Supersede(tx *gorm.DB, id int64, cause *fault.Error) error {
	// The stored failure is replaced without being read, so that a damaged one cannot make this fail.
	op, err := lockOperation(tx.Omit("failure"), id)
	if err != nil || op.FinishedAt != nil {
		return err
	}
	op.State, op.FinishedAt = operationdb.Superseded, new(db.Now())
	op.Failure = &operationdb.Failure{Step: op.Step, Cause: cause}
	op.Epoch++
	return errors.Join(closeStep(tx, id, cause), db.Update(tx, &op, "state", "finished_at", "failure", "epoch"))
}
