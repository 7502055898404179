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

// pollInterval is how soon a change that another conductor made is noticed.
const pollInterval = 500 * time.Millisecond

// errStopRequested stops a host task in its present phase, for a pause or a cancel.
var errStopRequested = errors.New("the operation is to stop")

// worker runs one host operation on one conductor.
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
	hostOp, err := hostops.Get(read.Select("state"), w.hostOp.UUID)
	return hostOp.State, err
}

func (w *worker) requireRunning(read *gorm.DB) error {
	state, err := w.state(read)
	if err != nil || state == hostop.Running {
		return err
	}
	return errStopRequested
}

// waitUntil polls a condition until it holds or fails. It also checks at once whenever one of this
// conductor's operations ends.
func (w *worker) waitUntil(ctx context.Context, condition func() (bool, error)) error {
	for {
		ended := w.runner.NextEnd()
		done, err := condition()
		if done || err != nil {
			return err
		}
		select {
		case <-ended:
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// isRefusal reports whether an error fails a server move or a host task. Any other error makes the step run
// again.
func isRefusal(err error) bool {
	return err != nil &&
		slices.Contains([]fault.Kind{fault.Conflict, fault.Invalid, fault.NotFound, fault.NoHost, fault.Forbidden},
			fault.From(err).Kind)
}

// work is the workflow's only step. It continues the hosts that were begun, and begins the others in order.
func (s *Service) work(ctx context.Context, run *runner.Run[runState]) error {
	hostOp, err := hostops.Get(s.db.Read(ctx), run.Subject())
	tasks, tasksErr := hostops.HostTasks(s.db.Read(ctx), hostOp.ID)
	if err := cmp.Or(err, tasksErr); err != nil {
		return err
	}
	w := &worker{Service: s, hostOp: hostOp, options: hostOp.Options, op: run.Operation, run: run}
	if passed, err := w.retryFailed(ctx, tasks, run.State.Failed); !passed {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	ended, busy, late := make(chan struct{}, len(tasks)), 0, false
	launch := func(task hostdb.HostTask) {
		busy++
		all.Go(func() error {
			defer func() { ended <- struct{}{} }()
			return panics.Catch(ctx, w.log, func() error { return w.runHostTask(ctx, &task) })
		})
	}
	for _, task := range tasks {
		if task.Phase != hostop.HostWaiting && !finished(task) && task.Problem == "" {
			launch(task)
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
			launch(tasks[i])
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

// retryFailed runs the hosts that failed before a resume, and reports whether all of them have now finished.
// Those that failed after their drain go first, since the script or the reboot may have broken them.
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
		err := all.Wait()
		if err != nil || slices.ContainsFunc(tasks, inWave) {
			return false, err
		}
	}
	return true, nil
}

// beginHostTask starts a host's task. If other hosts are in progress, it does so only if the drain would send
// no server to a host that has not finished yet.
func (w *worker) beginHostTask(ctx context.Context, task *hostdb.HostTask, othersRunning bool) (begun bool, err error) {
	if othersRunning && task.HasAgent {
		later, err := w.laterHosts(ctx, task)
		if err != nil {
			return false, err
		}
		plan, err := w.planDrain(ctx, w.options, []hostdb.HostTask{*task}, later, nil)
		mustWait := func(m hostdb.ServerMove) bool {
			return m.Destination == "" || slices.Contains(later, m.Destination)
		}
		if err != nil || slices.ContainsFunc(plan.moves, mustWait) {
			// A host that cannot be planned begins alone later, and its task then reports the reason.
			return false, ctx.Err()
		}
	}
	err = w.save(ctx, func(tx *gorm.DB) error {
		failed, err := db.Exists[hostdb.HostTask](tx.Where("upkeep_id = ? AND problem <> ''", task.HostOperationID))
		if err != nil || failed {
			return cmp.Or(err, errStopRequested)
		}
		draining := &hostdb.HostTask{HostOperationID: task.HostOperationID, Host: task.Host, Phase: hostop.HostDraining}
		err = cmp.Or(w.requireRunning(tx), db.Update(tx, draining, "phase"))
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
