package tasks

import (
	"cmp"
	"context"
	"sync"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// server holds the state of one server's lanes.
type server struct {
	entry *journal.Entry

	mu      sync.Mutex
	running map[operation.Lane]*job
	// lowest is the lowest fence that was valid when the agent started. lowestInLane overrides it for a lane.
	lowest       wire.Fence
	lowestInLane map[operation.Lane]wire.Fence
	outage       outage
}

// isStale reports whether a later task has overtaken this one.
func (s *server) isStale(task *wire.Task) bool {
	record := s.entry.Record()
	if task.Fence.Before(record.LaneOf(task.Lane).Fence) ||
		task.Fence.Before(cmp.Or(s.lowestInLane[task.Lane], s.lowest)) {
		return true
	}
	if task.Lane != operation.MainLane {
		return task.Fence.Generation < record.Barrier
	}
	// Background work begins only on an idle server, so every earlier operation had ended by then.
	for _, lane := range record.Background {
		if task.Fence.Generation < lane.Fence.Generation {
			return true
		}
	}
	return false
}

// admit journals a task and starts it. If the same task is already running, its status goes to the new sender
// from now on. If it has already ended, admit returns the outcome.
func (r *Runner) admit(ctx context.Context, task *wire.Task, handler Handler) (*wire.Outcome, error) {
	s := r.server(task.ServerID)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStale(task) {
		return nil, fault.New(fault.Stale, "a later task has overtaken this one")
	}
	lane := s.entry.Record().LaneOf(task.Lane)
	repeated := task.Fence.SameTask(lane.Fence)
	if task.Fence != lane.Fence {
		lane.Fence = task.Fence
		if !repeated {
			lane.Outcome = nil
		}
		err := s.entry.Update(func(record *journal.Record) {
			record.SetLane(task.Lane, lane)
			if task.Lane == operation.MainLane && !handler.besideBackground {
				record.Barrier = task.Fence.Generation
			}
		})
		if err != nil {
			return nil, err
		}
	}
	if lane.Outcome != nil {
		return lane.Outcome, nil
	}
	running := s.running[task.Lane]
	if running != nil && repeated && !running.interrupted {
		running.task.Store(task)
		return nil, nil
	}
	r.start(ctx, s, task, handler)
	return nil, nil
}

// start interrupts the jobs that must not run beside the new one. The new one waits for them, so that an undo
// never races with its step.
func (r *Runner) start(ctx context.Context, s *server, task *wire.Task, handler Handler) {
	jobCtx, cancel := context.WithCancel(requestid.With(r.alive, requestid.From(ctx)))
	j := &job{server: s, handler: handler, cancel: cancel, ended: make(chan struct{})}
	j.task.Store(task)
	for lane, other := range s.running {
		preempted := task.Lane == operation.MainLane && (!handler.besideBackground || other.handler.yields)
		if lane == task.Lane || preempted {
			other.interrupted = true
			other.cancel()
			j.after = append(j.after, other.ended)
		} else if lane == operation.MainLane && (handler.yields || !other.handler.besideBackground) {
			j.afterMain = other.ended
		}
	}
	s.running[task.Lane] = j
	r.workers.Go(func() { r.reportProgress(jobCtx, j) })
	r.workers.Go(func() { r.run(jobCtx, j) })
}

// finish journals a job's outcome, unless the job was interrupted or the agent is stopping.
func (r *Runner) finish(ctx context.Context, j *job, outcome *wire.Outcome) (recorded bool) {
	s, name := j.server, j.task.Load().Lane
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[name] == j {
		delete(s.running, name)
	}
	if ctx.Err() != nil {
		return false
	}
	// This needs no flush. A task whose outcome is lost only runs again, as it would after an earlier crash.
	err := s.entry.UpdateWithoutFlush(func(record *journal.Record) {
		record.SetLane(name, journal.Lane{Fence: record.LaneOf(name).Fence, Outcome: outcome})
	})
	if err != nil {
		r.Log.WarnContext(ctx, "after a restart the task would run again if it were sent again", "error", err)
	}
	return true
}
