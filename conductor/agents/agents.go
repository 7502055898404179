// Package agents gives tasks to the agents on the hosts and waits for their outcomes. Not for import by other
// programs.
package agents

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// unsentPause is how long to wait before sending a task again that the broker did not accept.
const unsentPause = 250 * time.Millisecond

// Step is the attempt at a step that a task belongs to. It gives each host at most one task.
type Step interface {
	Subject() string
	Lane() operation.Lane
	Fence() wire.Fence
	Report(ctx context.Context, progress wire.Progress, waiting *fault.Error)
	SetFinalProgress(progress wire.Progress)
}

// Client talks to agents.
type Client struct {
	node *rpc.Node
	db   *db.DB
	// downTime is how long UntilSilent waits. resendAfter is how long a task may go without a status before it
	// is sent again.
	downTime, resendAfter time.Duration
	// stallTimeout is how long a task may go without progress while its agent answers.
	stallTimeout time.Duration

	mu      sync.Mutex
	waiting map[string]*mailbox
}

// mailbox holds the latest status of one task. Progress that arrives late never replaces an outcome.
type mailbox struct {
	status  wire.TaskStatus
	host    string
	changed wakeup.Signal
	// agentRestarted is signalled when the host's agent has started again.
	agentRestarted wakeup.Signal
}

// New returns a client.
func New(node *rpc.Node, database *db.DB, cfg config.Config) *Client {
	c := &Client{
		node:         node,
		db:           database,
		waiting:      map[string]*mailbox{},
		stallTimeout: cfg.Conductor.StallTimeout.Duration,
		downTime:     cfg.Conductor.ServiceDownTime.Duration,
		resendAfter:  min(cfg.Bus.ResponseTimeout.Duration/6, 2500*time.Millisecond),
	}
	rpc.HandleAction(node, wire.ReportTask, c.deliver)
	return c
}

func (c *Client) deliver(_ context.Context, status wire.TaskStatus) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	box := c.waiting[status.ID]
	if box != nil && box.status.Outcome == nil && status.Host == box.host {
		box.status = status
		box.changed.Send()
	}
	return nil
}

// Resend sends a host's tasks again without waiting for their silence to be noticed.
func (c *Client) Resend(host string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, box := range c.waiting {
		if box.host == host {
			box.agentRestarted.Send()
		}
	}
}

// Ask sends a query to a host's agent and waits for the reply.
func Ask[Query, Reply any](
	ctx context.Context, c *Client, host string, question wire.Method[Query, Reply], query Query,
) (Reply, error) {
	return rpc.Call(ctx, c.node, wire.AgentQueue(host), question, query)
}

// reported is a failure that the agent itself has sent.
type reported struct{ error }

func (r reported) Unwrap() error { return r.error }

// Reported is true if the agent itself said that the task failed, and false if its answer was not received.
func Reported(err error) bool {
	_, ok := errors.AsType[reported](err)
	return ok
}

// RunTask has a host carry out a task, and waits for its outcome for as long as the policy says.
func RunTask[Args, Result any](
	ctx context.Context, c *Client, step Step, host string,
	kind wire.TaskKind[Args, Result], args Args, policy SilencePolicy,
) (result Result, err error) {
	task := wire.Task{
		ServerID: step.Subject(), Lane: step.Lane(), Fence: step.Fence(), Kind: string(kind),
		Accepts: hosttrait.Capabilities(), ReplyTo: c.node.Address(), ReplyID: uuid.NewString(),
	}
	var machine *vm.Machine
	if described, ok := any(&args).(wire.HasMachine); ok {
		machine = described.MachineRef()
	}
	if needy, ok := any(args).(wire.HasNeeds); ok {
		task.Requires = needy.AgentNeeds()
	}
	if err := c.fitToAgent(ctx, host, &task, machine); err != nil {
		return result, err
	}
	task.Args, err = json.Marshal(args)
	if err != nil {
		return result, err
	}
	outcome, err := c.await(ctx, step, host, task, policy)
	if err != nil {
		return result, err
	}
	if outcome.Error != nil {
		failure, valid := wire.DecodeFailure(outcome.Error)
		if !valid {
			return result, failure
		}
		return result, reported{failure}
	}
	return wire.DecodeReply[Result](args, outcome.Result)
}

// await sends the task, and sends it again whenever its status reports stop. The agent treats a repeat as the
// task that it already has, so a lost message or a restarted agent costs only time.
func (c *Client) await(
	ctx context.Context, step Step, host string, task wire.Task, policy SilencePolicy,
) (*wire.Outcome, error) {
	box := &mailbox{host: host, changed: wakeup.New(), agentRestarted: wakeup.New()}
	c.mu.Lock()
	c.waiting[task.ReplyID] = box
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiting, task.ReplyID)
	}()

	var status wire.TaskStatus
	// silence adds up the pauses instead of reading the clock, so that a conductor which was itself suspended
	// does not blame the host.
	var silence time.Duration
	// stalled is added up in the same way. It counts the time in which the agent answers but makes no progress.
	stalled, lastStatusAt := time.Duration(0), time.Now()
	pause, _ := c.send(ctx, host, task)
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-box.changed:
			before := status.Progress
			c.mu.Lock()
			status = box.status
			c.mu.Unlock()
			status.Progress = wire.Progress{Done: max(status.Progress.Done, 0), Total: max(status.Progress.Total, 0)}
			if status.Outcome != nil {
				step.SetFinalProgress(status.Progress)
				return status.Outcome, nil
			}
			stalled += min(time.Since(lastStatusAt), c.resendAfter)
			if status.Progress != before {
				stalled = 0
			}
			silence, pause, lastStatusAt = 0, c.resendAfter, time.Now()
			stall := c.checkStall(host, stalled, policy)
			if stall != nil && policy.failsOnStall {
				return nil, stall
			}
			step.Report(ctx, status.Progress, stall)
		case <-box.agentRestarted:
			// The agent takes tasks only once its rejoin has been answered, so the resend waits a moment.
			silence, stalled, pause = 0, 0, unsentPause
		case <-time.After(pause):
			silence += pause
			if err := policy.giveUp(ctx, c, host, silence); err != nil {
				return nil, err
			}
			var brokerDown bool
			waiting := fault.New(fault.Silent, "waiting for the host to answer").
				WithDetail("waiting for %s to answer; %s", host, policy.advice(c, host))
			pause, brokerDown = c.send(ctx, host, task)
			if brokerDown {
				silence, waiting = 0, fault.New(fault.Unavailable, "waiting for the message broker")
			}
			step.Report(ctx, status.Progress, waiting)
		}
	}
}

// send returns how long to wait for a status, and whether the broker, rather than the host, is at fault.
func (c *Client) send(ctx context.Context, host string, task wire.Task) (pause time.Duration, brokerDown bool) {
	ctx, cancel := context.WithTimeout(ctx, c.resendAfter)
	defer cancel()
	if err := rpc.Cast(ctx, c.node, wire.AgentQueue(host), wire.RunTask, task); err != nil {
		return unsentPause, !errors.Is(err, rpc.ErrUnroutable)
	}
	return c.resendAfter, false
}
