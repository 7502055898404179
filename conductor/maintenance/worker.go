package maintenance

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hostops"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
)

// sweep is how soon a change that another conductor made is noticed.
const sweep = 500 * time.Millisecond

// errStopRequested ends a turn where it stands, for a pause or a cancel.
var errStopRequested = errors.New("the operation is to stop")

// worker is an upkeep in one conductor's hands.
type worker struct {
	*Service
	hostOp  hostdb.Operation
	options hostop.Options
	op      operationdb.Operation

	mu  sync.Mutex
	run *runner.Run[runState]
}

// hostTimeout is how long a minion or an agent may stay away, as it does when its host starts.
func (s *Service) hostTimeout() time.Duration { return s.cfg.Conductor.HostTimeout.Duration }

// save commits only while this conductor holds the lease.
func (w *worker) save(ctx context.Context, fn func(*gorm.DB) error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.run.Update(ctx, func(tx *gorm.DB, _ *runner.Run[runState]) error { return fn(tx) })
}

func (w *worker) state(read *gorm.DB) (hostop.State, error) {
	u, err := hostops.Get(read.Select("state"), w.hostOp.UUID)
	return u.State, err
}

func (w *worker) mayGoOn(read *gorm.DB) error {
	if state, err := w.state(read); err != nil || state == hostop.Running {
		return err
	}
	return errStopRequested
}

// until looks again whenever an operation ends.
func (w *worker) until(ctx context.Context, holds func() (bool, error)) error {
	for {
		ended := w.runner.NextEnd()
		if done, err := holds(); done || err != nil {
			return err
		}
		select {
		case <-ended:
		case <-time.After(sweep):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// isRefusal tells a refusal, which fails a trip or a turn, from trouble that makes the step run again.
func isRefusal(err error) bool {
	return err != nil &&
		slices.Contains([]fault.Kind{fault.Conflict, fault.Invalid, fault.NotFound, fault.NoHost, fault.Forbidden},
			fault.From(err).Kind)
}

// work carries on with the hosts that were begun, and begins the others in their order.
func (s *Service) work(ctx context.Context, run *runner.Run[runState]) error {
	u, err := hostops.Get(s.db.Read(ctx), run.Subject())
	tasks, tasksErr := hostops.HostTasks(s.db.Read(ctx), u.ID)
	if err := cmp.Or(err, tasksErr); err != nil {
		return err
	}
	w := &worker{Service: s, hostOp: u, options: u.Options, op: run.Operation, run: run}
	if passed, err := w.retryFailed(ctx, tasks, run.State.Failed); !passed {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	ended, busy, late := make(chan struct{}, len(tasks)), 0, false
	take := func(task hostdb.HostTask) {
		busy++
		all.Go(func() error {
			defer func() { ended <- struct{}{} }()
			return panics.Catch(ctx, w.log, func() error { return w.runHostTask(ctx, &task) })
		})
	}
	for _, task := range tasks {
		if task.Phase != hostop.HostWaiting && !finished(task) && task.Problem == "" {
			take(task)
		}
	}
	for i := 0; i < len(tasks) && err == nil; {
		if tasks[i].Phase != hostop.HostWaiting {
			i++
			continue
		}
		var begun bool
		if busy < max(w.options.MaxUnavailable, 1) {
			late = w.options.StopBy != nil && time.Now().After(*w.options.StopBy)
			if late {
				break
			}
			begun, err = w.beginHostTask(ctx, &tasks[i], busy > 0)
		}
		if begun {
			take(tasks[i])
		} else if err == nil {
			<-ended
			busy--
		}
	}
	if errors.Is(err, errStopRequested) {
		err = nil
	}
	all.Go(func() error { return err })
	err = all.Wait()
	run.State.Late = late
	return err
}

func finished(task hostdb.HostTask) bool { return slices.Contains(hostop.HostsFinished, task.Phase) }

// retryFailed takes the hosts that failed before a resume, and first those that the script or the reboot may have broken.
func (w *worker) retryFailed(
	ctx context.Context, tasks []hostdb.HostTask, failed map[string]bool,
) (passed bool, err error) {
	for _, wave := range []bool{true, false} {
		inWave := func(task hostdb.HostTask) bool {
			pastDrain, has := failed[task.Host]
			return has && pastDrain == wave && !finished(task)
		}
		all, ctx := errgroup.WithContext(ctx)
		for i := range tasks {
			if inWave(tasks[i]) && tasks[i].Problem == "" {
				all.Go(func() error {
					return panics.Catch(ctx, w.log, func() error { return w.runHostTask(ctx, &tasks[i]) })
				})
			}
		}
		if err := all.Wait(); err != nil || slices.ContainsFunc(tasks, inWave) {
			return false, err
		}
	}
	return true, nil
}

// beginHostTask joins other turns only if that sends no server to a host which has yet to be done.
func (w *worker) beginHostTask(ctx context.Context, task *hostdb.HostTask, beside bool) (begun bool, err error) {
	if beside && task.HasAgent {
		later, err := w.laterHosts(ctx, task)
		if err != nil {
			return false, err
		}
		it, err := w.planDrain(ctx, w.options, []hostdb.HostTask{*task}, later, nil)
		if err != nil ||
			slices.ContainsFunc(it.moves, func(t hostdb.ServerMove) bool {
				return t.Destination == "" || slices.Contains(later, t.Destination)
			}) {
			return false, ctx.Err() // a host that cannot be planned begins alone, and its turn then says why
		}
	}
	err = w.save(ctx, func(tx *gorm.DB) error {
		if failed, err := db.Exists[hostdb.HostTask](tx.Where("upkeep_id = ? AND problem <> ''",
			task.HostOperationID)); err != nil || failed {
			return cmp.Or(err, errStopRequested)
		}
		err := cmp.Or(w.mayGoOn(tx),
			db.Update(tx,
				&hostdb.HostTask{HostOperationID: task.HostOperationID, Host: task.Host, Phase: hostop.HostDraining}, "phase"))
		if err != nil {
			return err
		}
		return w.enableForRestore(tx, task.Host)
	})
	if err == nil {
		task.Phase = hostop.HostDraining
	}
	return err == nil, err
}

func (w *worker) laterHosts(ctx context.Context, task *hostdb.HostTask) (names []string, err error) {
	err = unfinishedHostTasks(w.db.Read(ctx), task.HostOperationID).
		Where("host <> ?", task.Host).Pluck("host", &names).Error
	return names, err
}
