package compute

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// A running task's news goes out at least this often, and progress at most this often.
const (
	signOfLifeInterval = time.Second
	progressInterval   = 200 * time.Millisecond
)

type taskFunc func(context.Context, *job, json.RawMessage) (json.RawMessage, error)

type taskEntry struct {
	kind string
	run  taskFunc
	// startsCopy marks a task that hands the guest to a copy. It never fails while the guest may be running there.
	startsCopy bool
}

var taskTable = []taskEntry{
	task(wire.Spawn, (*job).spawn, "the host could not build the server"),
	task(wire.PowerOn, (*job).powerOn, "the host could not start the guest"),
	action(wire.PowerOff, (*job).powerOff, "the host could not stop the guest"),
	action(wire.Pause, (*job).pause, "the host could not pause the guest"),
	action(wire.Unpause, (*job).unpause, "the host could not unpause the guest"),
	action(wire.Suspend, (*job).suspend, "the host could not suspend the guest"),
	action(wire.Resume, (*job).resume, "the host could not resume the guest; a hard reboot starts it afresh"),
	action(wire.Destroy, (*job).destroy, "the host could not remove the server"),
	task(wire.CheckCopy, (*job).checkCopy, "the server's disk did not pass its check"),
	task(wire.PrepResize, (*job).prepResize, "the destination could not get ready"),
	task(wire.SendBase, (*job).sendBase, "the base image could not be sent"),
	task(wire.Precopy, (*job).precopy, "the disk could not be copied"),
	task(wire.ResizeInstance, (*job).resizeInstance, "the server could not leave its host"),
	handOver(wire.FinishResize, (*job).arrive, "the destination could not start the guest"),
	action(wire.Halt, (*job).halt, "the host could not stop the guest"),
	handOver(wire.Restore, (*job).unseal, "the host could not bring the guest back"),
	action(wire.Discard, (*job).discard, "the host could not delete its copy"),
	task(wire.Adopt, (*job).adopt, "the host could not adopt the domain"),
	action(wire.Disown, (*job).disown, "the host could not give the domain back"),
	handOver(wire.Inherit, (*job).takeDisksOver, "the host could not take the disks over"),
	task(wire.ExpectBase, (*job).expectBase, "the host could not get ready for the base image"),
	task(wire.DonateBase, (*job).donateBase, "the base image could not be sent"),
	action(wire.Retire, (*job).retire, "the host could not put its copy away"),
	action(wire.Preserve, (*job).preserve, "the host could not keep the newer disk"),
	action(wire.Merge, (*job).merge, "the disk's layers could not be merged"),
}

// task binds a kind to its function. summary is what an owner reads of an error that is not a fault.
func task[Args, Result any](kind wire.TaskKind[Args, Result], fn func(*job, context.Context, Args) (Result, error), summary string) taskEntry {
	return taskEntry{kind: string(kind), run: func(ctx context.Context, j *job, encoded json.RawMessage) (json.RawMessage, error) {
		var args Args
		if err := json.Unmarshal(encoded, &args); err != nil {
			return nil, err
		}
		var result Result
		err := panics.Catch(ctx, j.log, func() (err error) {
			result, err = fn(j, ctx, args)
			return err
		})
		if err == nil {
			return json.Marshal(result)
		}
		if fault.From(err).Kind == fault.Internal {
			return nil, fault.Hide(fault.Internal, summary, err)
		}
		return nil, err
	}}
}

func action[Args any](kind wire.TaskKind[Args, wire.None], fn func(*job, context.Context, Args) error, summary string) taskEntry {
	return task(kind, func(j *job, ctx context.Context, args Args) (wire.None, error) { return wire.None{}, fn(j, ctx, args) }, summary)
}

// handOver catches a panic itself, since even then it must not report a failure if the guest may have run.
func handOver[Args interface{ CopyID() string }](kind wire.TaskKind[Args, wire.ActivateResult], fn func(*job, context.Context, Args) error, summary string) taskEntry {
	entry := task(kind, func(j *job, ctx context.Context, args Args) (wire.ActivateResult, error) {
		return j.takenOver(args.CopyID(), panics.Catch(ctx, j.log, func() error { return fn(j, ctx, args) }))
	}, summary)
	entry.startsCopy = true
	return entry
}

// job is a task being run on its server.
type job struct {
	*server
	// task is the latest message that asked for it, which says where the news goes.
	task        atomic.Pointer[wire.Task]
	done, total atomic.Int64
	cancel      context.CancelFunc
	ended       chan struct{}
}

func (a *agent) takeTask(ctx context.Context, t wire.Task) error {
	if err := uuid.Validate(t.ServerID); err != nil {
		return fmt.Errorf("server id %q: %w", t.ServerID, err)
	}
	outcome, err := a.server(t.ServerID).admitTask(ctx, &t)
	if err != nil {
		outcome = &wire.Outcome{Error: fault.From(err)}
	}
	if outcome != nil {
		a.tell(ctx, &t, wire.TaskStatus{Outcome: outcome})
	}
	return nil
}

// admitTask journals a task and starts it, joins it to the same one running, or returns how it ended.
func (s *server) admitTask(ctx context.Context, t *wire.Task) (*wire.Outcome, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	latest := s.record.Fence
	if t.Fence.Before(latest) || t.Fence.Before(s.floor) {
		return nil, fault.New(fault.Stale, "a later task has overtaken this one")
	}
	if t.Fence != latest {
		err := s.updateLocked(func(r *record) {
			if r.Fence = t.Fence; !t.Fence.SameTask(latest) {
				r.Outcome = nil
			}
		})
		if err != nil {
			return nil, err
		}
	}
	if s.record.Outcome != nil {
		return s.record.Outcome, nil
	}
	previous := s.running
	if previous != nil && t.Fence.SameTask(latest) {
		previous.task.Store(t)
		return nil, nil
	}
	j := &job{server: s, ended: make(chan struct{})}
	j.task.Store(t)
	jobCtx, cancel := context.WithCancel(requestid.With(s.alive, requestid.From(ctx)))
	j.cancel, s.running = cancel, j
	s.workers.Go(func() { j.sendNews(jobCtx) })
	s.workers.Go(func() { j.run(jobCtx, previous) })
	return nil, nil
}

// run stops the server's previous task and waits for it, so that an undo never races with its step.
func (j *job) run(ctx context.Context, previous *job) {
	defer j.cancel()
	if previous != nil {
		previous.cancel()
		<-previous.ended
	}
	t, began := j.task.Load(), time.Now()
	result, err := j.perform(ctx, t)
	outcome := &wire.Outcome{Result: result, Error: fault.From(err)}
	current := j.conclude(ctx, outcome)
	close(j.ended)
	if !current {
		return
	}
	j.worked.Store(true)
	metrics.TaskSeconds.WithLabelValues(t.Kind, metrics.Outcome(err)).Observe(time.Since(began).Seconds())
	log := j.log.With("task", t.Kind, "server", j.id, "took", time.Since(began).Round(time.Millisecond))
	if err != nil {
		log.WarnContext(ctx, "a task failed", "error", err)
	} else {
		log.InfoContext(ctx, "a task is done")
	}
	j.tell(ctx, j.task.Load(), wire.TaskStatus{Progress: j.progress(), Outcome: outcome})
}

func (j *job) perform(ctx context.Context, t *wire.Task) (json.RawMessage, error) {
	var delay time.Duration
	if j.cfg.Compute.Driver == config.DriverSim {
		delay = j.cfg.Sim.StepDelay.Duration
	}
	if err := backoff.Sleep(ctx, delay); err != nil {
		return nil, err
	}
	for _, entry := range taskTable {
		if entry.kind == t.Kind {
			result, err := entry.run(ctx, j, t.Args)
			if entry.startsCopy {
				return result, err
			}
			return result, j.limitOutage(t.Fence.Generation, err)
		}
	}
	return nil, fmt.Errorf("this agent does not know the task %q: upgrade it", t.Kind)
}

// conclude journals the outcome, unless the job was overtaken or the agent is stopping.
func (j *job) conclude(ctx context.Context, outcome *wire.Outcome) (current bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.running != j || ctx.Err() != nil {
		return false
	}
	j.running = nil
	// It needs no flush: a task whose outcome is lost only runs again, as after a crash a moment sooner.
	j.record.Outcome = outcome
	if err := j.journal.write(j.id, j.record, false); err != nil {
		j.log.WarnContext(ctx, "after a restart the task would run again if it were sent again", "error", err)
	}
	return true
}

func (j *job) progress() wire.Progress {
	return wire.Progress{Done: j.done.Load(), Total: j.total.Load()}
}

func (j *job) sendNews(ctx context.Context) {
	var told wire.Progress
	toldAt := time.Now()
	for backoff.Sleep(ctx, progressInterval) == nil {
		if now := j.progress(); now != told || time.Since(toldAt) >= signOfLifeInterval {
			j.tell(ctx, j.task.Load(), wire.TaskStatus{Progress: now})
			told, toldAt = now, time.Now()
		}
	}
}

// tell sends news. A conductor that hears none sends the task again.
func (a *agent) tell(ctx context.Context, t *wire.Task, news wire.TaskStatus) {
	news.ID, news.Host = t.ReplyID, a.identity.Name
	if err := rpc.Cast(ctx, a.node, t.ReplyTo, wire.ReportTask, news); err != nil {
		a.log.DebugContext(ctx, "news of a task was lost", "task", t.Kind, "error", err)
	}
}
