// Package agents gives tasks to the agents on the hosts and waits for their outcomes. Not for import by other programs.
package agents

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/bell"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// unsentPause is the wait after the broker would not take a task.
const unsentPause = 250 * time.Millisecond

// Step is the attempt at a step that a task belongs to. It gives each host at most one task.
type Step interface {
	Subject() string
	Fence() wire.Fence
	Report(ctx context.Context, progress wire.Progress, waiting *fault.Error)
	Tally(progress wire.Progress)
}

// Client talks to agents.
type Client struct {
	node *rpc.Node
	// patience is Try's, and resendAfter how long a task may go without news before it is sent again.
	patience, resendAfter time.Duration

	mu      sync.Mutex
	waiting map[string]*mailbox
}

// mailbox holds the latest news of one task. An outcome is never pushed out by progress that came late.
type mailbox struct {
	news    wire.News
	host    string
	changed bell.Bell
	// returned rings when the host's agent has started again.
	returned bell.Bell
}

// New returns a client.
func New(node *rpc.Node, cfg config.Config) *Client {
	c := &Client{
		node: node, waiting: map[string]*mailbox{},
		patience: cfg.Conductor.ServiceDownTime.Duration, resendAfter: min(cfg.Bus.ResponseTimeout.Duration/6, 2500*time.Millisecond),
	}
	rpc.HandleAction(node, wire.TaskNews, c.deliver)
	return c
}

func (c *Client) deliver(_ context.Context, news wire.News) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if box := c.waiting[news.ID]; box != nil && box.news.Outcome == nil && news.Host == box.host {
		box.news = news
		box.changed.Ring()
	}
	return nil
}

// Resend sends a host's tasks again without waiting for their silence to be noticed.
func (c *Client) Resend(host string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, box := range c.waiting {
		if box.host == host {
			box.returned.Ring()
		}
	}
}

// Vigil is how a step bears with a host that is silent.
type Vigil struct {
	// Advice tells an administrator what can be done.
	Advice string
	// GiveUp is asked each time the task is to be sent again. An error ends the wait.
	GiveUp func(ctx context.Context, silence time.Duration) error
}

// Run has a host carry out a task, and waits for as long as that takes. A host that is silent may
// have done it, so nothing else is safe meanwhile.
func Run[Args, Result any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, Result], args Args) (Result, error) {
	return Keep(ctx, c, step, host, kind, args, Vigil{
		Advice: "only that host can go on: bring it back and start its agent",
		GiveUp: func(context.Context, time.Duration) error { return nil },
	})
}

// Try is Run for a task that can be abandoned. It fails with fault.Silent if the host stays silent.
func Try[Args, Result any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, Result], args Args) (Result, error) {
	return Keep(ctx, c, step, host, kind, args, Vigil{
		Advice: fmt.Sprintf("start its agent, or the step is given up after %s", c.patience),
		GiveUp: func(_ context.Context, silence time.Duration) error {
			if silence < c.patience {
				return nil
			}
			return fault.New(fault.Silent, "the host did not answer for %s", c.patience)
		},
	})
}

// Do is Run for a task that has no result.
func Do[Args any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, wire.None], args Args) error {
	_, err := Run(ctx, c, step, host, kind, args)
	return err
}

// Ask puts a question to a host.
func Ask[Query, Reply any](ctx context.Context, c *Client, host string, question wire.Method[Query, Reply], query Query) (Reply, error) {
	return rpc.Call(ctx, c.node, wire.AgentQueue(host), question, query)
}

// reported is a failure in an agent's own words.
type reported struct{ error }

func (r reported) Unwrap() error { return r.error }

// Reported tells an agent's word that its task failed from a failure to get its word.
func Reported(err error) bool {
	_, ok := errors.AsType[reported](err)
	return ok
}

// Keep is Run with a vigil of the caller's own.
func Keep[Args, Result any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, Result], args Args, vigil Vigil) (result Result, err error) {
	task := wire.Task{ServerID: step.Subject(), Fence: step.Fence(), Kind: string(kind), NewsTo: c.node.Address(), NewsID: uuid.NewString()}
	if task.Args, err = json.Marshal(args); err != nil {
		return result, err
	}
	outcome, err := c.await(ctx, step, host, task, vigil)
	if err != nil {
		return result, err
	}
	if outcome.Error != nil {
		return result, reported{outcome.Error}
	}
	err = json.Unmarshal(outcome.Result, &result)
	return result, err
}

// await sends the task, and again whenever news of it stops. The agent joins a repeat to the task
// that it has, so a lost message or a restarted agent costs only time.
func (c *Client) await(ctx context.Context, step Step, host string, task wire.Task, vigil Vigil) (*wire.Outcome, error) {
	box := &mailbox{host: host, changed: bell.New(), returned: bell.New()}
	c.mu.Lock()
	c.waiting[task.NewsID] = box
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiting, task.NewsID)
	}()

	var news wire.News
	// silence adds up pauses rather than read the clock, so a conductor that was frozen blames no host.
	var silence time.Duration
	pause, _ := c.send(ctx, host, task)
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-box.changed:
			c.mu.Lock()
			news = box.news
			c.mu.Unlock()
			if news.Outcome != nil {
				step.Tally(news.Progress)
				return news.Outcome, nil
			}
			silence, pause = 0, c.resendAfter
			step.Report(ctx, news.Progress, nil)
		case <-box.returned:
			silence, pause = 0, unsentPause // it listens once it has its answer
		case <-time.After(pause):
			silence += pause
			if err := vigil.GiveUp(ctx, silence); err != nil {
				return nil, err
			}
			var brokerDown bool
			waiting := fault.New(fault.Silent, "waiting for the host to answer").WithDetail("waiting for %s to answer; %s", host, vigil.Advice)
			if pause, brokerDown = c.send(ctx, host, task); brokerDown {
				silence, waiting = 0, fault.New(fault.Unavailable, "waiting for the message broker")
			}
			step.Report(ctx, news.Progress, waiting)
		}
	}
}

// send returns how long to wait for news, and whether the broker, rather than the host, is at fault.
func (c *Client) send(ctx context.Context, host string, task wire.Task) (pause time.Duration, brokerDown bool) {
	ctx, cancel := context.WithTimeout(ctx, c.resendAfter)
	defer cancel()
	if err := rpc.Cast(ctx, c.node, wire.AgentQueue(host), wire.RunTask, task); err != nil {
		return unsentPause, !errors.Is(err, rpc.ErrUnroutable)
	}
	return c.resendAfter, false
}
