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

const lookTimeout = 20 * time.Second

// dispatcher mirrors a store's open targets of this cluster as tasks. All that it holds can be read
// from the store again, so a master may be killed at any moment.
type dispatcher struct {
	*master
	store   *store.Store
	isLocal bool
	failing atomic.Bool
	// clockOffset turns the database's Clock into this machine's Unix milliseconds.
	clockOffset atomic.Int64
	revision    int64

	tasksMu sync.Mutex
	tasks   map[string][]*task // by minion
}

func newDispatcher(m *master, s *store.Store, isLocal bool) *dispatcher {
	return &dispatcher{master: m, store: s, isLocal: isLocal, tasks: map[string][]*task{}}
}

func (d *dispatcher) run(ctx context.Context) error {
	tick := time.NewTicker(store.LookInterval)
	defer tick.Stop()
	for due := true; ; {
		changed := d.store.Changed()
		err := d.poll(ctx, due)
		if ctx.Err() != nil {
			return nil
		}
		if wasFailing := d.failing.Swap(err != nil); err != nil && !wasFailing {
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
	looking, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	work, err := d.store.Work(looking, d.cfg.Fleet.Cluster, d.revision)
	if err != nil {
		return err
	}
	d.clockOffset.Store(time.Now().UnixMilli() - work.Now)
	jobs, wanted := map[int64]*fleetdb.Job{}, work.Roster
	for _, a := range work.Changed {
		if jobs[a.JobID] != nil || a.Status.Final() || d.find(a) != nil {
			continue
		}
		job, err := d.store.Job(looking, a.JobID)
		if err != nil {
			return err
		}
		jobs[a.JobID] = &job
		if protocol.Functions[job.Function].ReadsPillar {
			wanted = always // pillar follows zones and aggregates, which change without notice
		}
	}
	if !d.isLocal {
		if err := d.reloadRoster(looking, d.store, wanted); err != nil {
			return err
		}
	}
	for _, a := range work.Changed {
		d.apply(ctx, a, jobs[a.JobID])
	}
	d.revision = work.Revision
	if endOverdue {
		return d.store.EndOverdue(looking)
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
		if t.update(a); a.Status.Final() {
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

// claimed finds a task that has been claimed for a connection's minion. d may be nil.
func (d *dispatcher) claimed(l *link, wanted func(*task) bool) *task {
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
