package tasks

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/build"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// Options are what a Runner needs.
type Options struct {
	Host    string
	Journal *journal.Journal
	Node    *rpc.Node
	Log     *slog.Logger
	// OutageLimit is how long the hypervisor may be unreachable before a task fails instead of being tried
	// again.
	OutageLimit time.Duration
	// Hold, if set, stops the work on a server that is not a task, until release is called.
	Hold func(serverID, task string) (release func())
	// Delay is a pause before each task. It is for simulated hosts.
	Delay time.Duration
}

// Runner runs the tasks of one host.
type Runner struct {
	Options
	handlers     map[string]Handler
	capabilities []hosttrait.Trait

	// alive ends when the agent stops. The agent then waits for the workers.
	alive   context.Context
	workers sync.WaitGroup
	// taskEnded is whether a task has ended since TakeTaskEnded was last called.
	taskEnded atomic.Bool

	mu      sync.Mutex
	servers map[string]*server
}

// NewRunner returns a runner whose tasks stop when ctx ends.
func NewRunner(ctx context.Context, options Options, handlers []Handler) *Runner {
	r := &Runner{Options: options, alive: ctx, handlers: map[string]Handler{}, servers: map[string]*server{}}
	r.capabilities = hosttrait.Capabilities()
	for _, handler := range handlers {
		r.handlers[handler.kind] = handler
		r.capabilities = append(r.capabilities, wire.TaskCapabilities(handler.kind)...)
	}
	r.capabilities = hosttrait.Set(r.capabilities)
	return r
}

// Capabilities lists what this agent can do beyond the agents of schema 7.
func (r *Runner) Capabilities() []hosttrait.Trait { return r.capabilities }

// Wait returns once every task has stopped.
func (r *Runner) Wait() { r.workers.Wait() }

// TakeTaskEnded reports whether a task has ended since the last call.
func (r *Runner) TakeTaskEnded() bool { return r.taskEnded.Swap(false) }

// SetLowestFences makes the runner refuse the tasks that conductors gave up while the agent was down.
func (r *Runner) SetLowestFences(reply wire.RejoinReply) {
	for id, fence := range reply.Fences {
		s := r.server(id)
		s.mu.Lock()
		s.lowest, s.lowestInLane = fence, reply.LaneFences[id]
		s.mu.Unlock()
	}
}

// Receive serves wire.RunTask. The answer goes out as a status, not as a reply.
func (r *Runner) Receive(ctx context.Context, task wire.Task) error {
	if err := uuid.Validate(task.ServerID); err != nil {
		return fmt.Errorf("server id %q: %w", task.ServerID, err)
	}
	var outcome *wire.Outcome
	handler, err := r.handlerFor(&task)
	if err == nil {
		outcome, err = r.admit(ctx, &task, handler)
	}
	if err != nil {
		outcome = &wire.Outcome{Error: fault.From(err)}
	}
	if outcome != nil {
		r.report(ctx, &task, wire.TaskStatus{Outcome: outcome})
	}
	return nil
}

// handlerFor refuses a task of an unknown kind, or one that needs a capability which this agent lacks. It
// runs before the task is journalled, so a refused task does not interrupt the one that is running.
func (r *Runner) handlerFor(task *wire.Task) (Handler, error) {
	handler, known := r.handlers[task.Kind]
	required := task.Requires
	if !known {
		required = hosttrait.Set(append(slices.Clone(required), hosttrait.Agent.Of(task.Kind)))
	}
	err := wire.RequireCapabilities(r.Host, build.Version(), required, r.capabilities)
	if err == nil && !known {
		err = fault.New(fault.Invalid, "%q is not a task", task.Kind)
	}
	return handler, err
}

func (r *Runner) server(id string) *server {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, known := r.servers[id]
	if !known {
		s = &server{entry: r.Journal.Entry(id), running: map[operation.Lane]*job{}}
		r.servers[id] = s
	}
	return s
}

// report sends a status. If it is lost, the conductor sends the task again.
func (r *Runner) report(ctx context.Context, task *wire.Task, status wire.TaskStatus) {
	status.ID, status.Host = task.ReplyID, r.Host
	if err := rpc.Cast(ctx, r.Node, task.ReplyTo, wire.ReportTask, status); err != nil {
		r.Log.DebugContext(ctx, "the status of a task was lost", "task", task.Kind, "error", err)
	}
}
