package tasks

import (
	"cmp"
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wire"
)

const (
	// A running task's status goes out at least every statusInterval, and at most every progressInterval.
	statusInterval   = time.Second
	progressInterval = 200 * time.Millisecond
)

// job is a task that is being run.
type job struct {
	server  *server
	handler Handler
	// task is the latest message that asked for this job. It says where to send the status.
	task     atomic.Pointer[wire.Task]
	progress Progress

	// after has the ended channels of the jobs that this one interrupted. afterMain is that of the main lane's
	// job, if this one must let it finish first.
	after     []chan struct{}
	afterMain chan struct{}
	// interrupted is guarded by the server's mutex.
	interrupted bool
	cancel      context.CancelFunc
	ended       chan struct{}
}

func (r *Runner) run(ctx context.Context, j *job) {
	defer j.cancel()
	for _, earlier := range j.after {
		<-earlier
	}
	if j.afterMain != nil {
		select {
		case <-j.afterMain:
		case <-ctx.Done():
		}
	}
	task, began := j.task.Load(), time.Now()
	result, err := r.perform(ctx, j, task)
	outcome := &wire.Outcome{Result: result, Error: fault.From(err)}
	recorded := r.finish(ctx, j, outcome)
	close(j.ended)
	if !recorded {
		return
	}
	r.taskEnded.Store(true)
	metrics.TaskSeconds.WithLabelValues(task.Kind, metrics.Outcome(err)).Observe(time.Since(began).Seconds())
	log := r.Log.With("task", task.Kind, "server", task.ServerID, "took", time.Since(began).Round(time.Millisecond))
	if err != nil {
		log.WarnContext(ctx, "a task failed", "error", err)
	} else {
		log.InfoContext(ctx, "a task is done")
	}
	r.report(ctx, j.task.Load(), wire.TaskStatus{Progress: j.progress.read(), Outcome: outcome})
}

func (r *Runner) perform(ctx context.Context, j *job, task *wire.Task) (result json.RawMessage, err error) {
	if err := cmp.Or(ctx.Err(), backoff.Sleep(ctx, r.Delay)); err != nil {
		return nil, err
	}
	if r.Hold != nil {
		defer r.Hold(task.ServerID, task.Kind)()
	}
	info := Task{ServerID: task.ServerID, Accepts: task.Accepts, Progress: &j.progress}
	err = panics.Catch(ctx, r.Log, func() (err error) {
		result, err = j.handler.run(ctx, info, task.Args)
		return err
	})
	if err != nil && fault.From(err).Kind == fault.Internal {
		err = fault.Hide(fault.Internal, j.handler.failure, err)
	}
	if j.handler.waitsOutOutage {
		return result, err
	}
	return result, j.server.limitOutage(task.Fence.Generation, r.OutageLimit, err)
}

func (r *Runner) reportProgress(ctx context.Context, j *job) {
	var reported wire.Progress
	reportedAt := time.Now()
	for backoff.Sleep(ctx, progressInterval) == nil {
		now := j.progress.read()
		if now != reported || time.Since(reportedAt) >= statusInterval {
			r.report(ctx, j.task.Load(), wire.TaskStatus{Progress: now})
			reported, reportedAt = now, time.Now()
		}
	}
}
