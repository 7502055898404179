package master

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/wakeup"
)

const pollTimeout = 20 * time.Second

// dispatcher runs a task for each of this cluster's queued or running targets in a store. All its state can
// be read from the store again, so a master may be killed at any moment.
type dispatcher struct {
	*master
	store   *store.Store
	isLocal bool
	failing atomic.Bool
	// clockOffset is added to a time by db.Clock to get this machine's Unix milliseconds.
	clockOffset atomic.Int64
	revision    int64

	tasksMu sync.Mutex
	// tasks is keyed by the minion's name.
	tasks map[string][]*task
}

func newDispatcher(m *master, s *store.Store, isLocal bool) *dispatcher {
	return &dispatcher{master: m, store: s, isLocal: isLocal, tasks: map[string][]*task{}}
}

func (d *dispatcher) run(ctx context.Context) error {
	tick := time.NewTicker(store.PollInterval)
	defer tick.Stop()
	for due := true; ; {
		changed := d.store.Changed()
		err := d.poll(ctx, due)
		if ctx.Err() != nil {
			return nil
		}
		wasFailing := d.failing.Swap(err != nil)
		if err != nil && !wasFailing {
			d.log.Warn("cannot read the jobs; results wait on the minions", "local", d.isLocal, "error", err)
		}
		select {
		case <-changed:
			due = false
		case <-tick.C:
			due = true
		case <-ctx.Done():
			return nil
		}
	}
}

func (d *dispatcher) poll(ctx context.Context, endOverdue bool) error {
	pollCtx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	work, err := d.store.Work(pollCtx, d.cfg.Fleet.Cluster, d.revision)
	if err != nil {
		return err
	}
	d.clockOffset.Store(time.Now().UnixMilli() - work.Now)
	jobs, wanted := map[int64]*fleetdb.Job{}, work.Roster
	for _, a := range work.Changed {
		if jobs[a.JobID] != nil || a.Status.Final() || d.find(a) != nil {
			continue
		}
		job, err := d.store.Job(pollCtx, a.JobID)
		if err != nil {
			return err
		}
		jobs[a.JobID] = &job
		if protocol.Functions[job.Function].ReadsPillar {
			// The pillar depends on zones and aggregates, which change without raising the roster's revision.
			wanted = forceReload
		}
	}
	if !d.isLocal {
		if err := d.reloadRoster(pollCtx, d.store, wanted); err != nil {
			return err
		}
	}
	for _, a := range work.Changed {
		d.apply(ctx, a, jobs[a.JobID])
	}
	d.revision = work.Revision
	if endOverdue {
		return d.store.EndOverdue(pollCtx)
	}
	return nil
}

func (d *dispatcher) apply(ctx context.Context, a store.Assignment, job *fleetdb.Job) {
	t := d.find(a)
	d.tasksMu.Lock()
	defer d.tasksMu.Unlock()
	switch {
	case t == nil && a.Status.Final():
	case t == nil:
		t = &task{dispatcher: d, job: job, assignment: a, changed: wakeup.New()}
		d.tasks[a.Minion] = append(d.tasks[a.Minion], t)
		d.running.Go(func() { t.follow(ctx) })
	default:
		t.update(a)
		if a.Status.Final() {
			d.tasks[a.Minion] = slices.DeleteFunc(d.tasks[a.Minion], func(other *task) bool { return other == t })
			if len(d.tasks[a.Minion]) == 0 {
				delete(d.tasks, a.Minion)
			}
		}
	}
}

func (d *dispatcher) find(a store.Assignment) *task {
	return d.search(a.Minion, func(t *task) bool { return t.job.ID == a.JobID })
}

// findClaimed returns a matching task that is running on the minion at the other end of l, or nil. d may be
// nil.
func (d *dispatcher) findClaimed(l *link, wanted func(*task) bool) *task {
	if d == nil {
		return nil
	}
	return d.search(l.Name, func(t *task) bool {
		a := t.current()
		return a.Status == execution.TargetRunning && a.Holder == l.holder && wanted(t)
	})
}

func (d *dispatcher) search(minion string, wanted func(*task) bool) *task {
	d.tasksMu.Lock()
	defer d.tasksMu.Unlock()
	if at := slices.IndexFunc(d.tasks[minion], wanted); at >= 0 {
		return d.tasks[minion][at]
	}
	return nil
}
