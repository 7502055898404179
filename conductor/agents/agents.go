// Package agents gives tasks to the agents on the hosts and waits for their outcomes. Not for import by other programs.
package agents

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	// resendAfter is how long a task may go without news before it is sent again.
	resendAfter = 2500 * time.Millisecond
	// unsentPause is the wait after the broker would not take a task.
	unsentPause = 250 * time.Millisecond
)

// Step is the attempt at a step that a task belongs to. It gives each host at most one task.
type Step interface {
	Subject() string
	Fence() wire.Fence
	Report(ctx context.Context, progress wire.Progress, waiting *fault.Error)
	Tally(progress wire.Progress)
}

// Client talks to agents.
type Client struct {
	node     *rpc.Node
	patience time.Duration

	mu      sync.Mutex
	waiting map[string]*mailbox
}

// mailbox holds the latest news of one task. An outcome is never pushed out by progress that came late.
type mailbox struct {
	news    wire.News
	changed chan struct{}
}

// New returns a client for which Try gives up after patience.
func New(node *rpc.Node, patience time.Duration) *Client {
	c := &Client{node: node, patience: patience, waiting: map[string]*mailbox{}}
	rpc.HandleAction(node, wire.TaskNews, c.deliver)
	return c
}

func (c *Client) deliver(_ context.Context, news wire.News) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if box := c.waiting[news.ID]; box != nil && box.news.Outcome == nil {
		box.news = news
		select {
		case box.changed <- struct{}{}:
		default:
		}
	}
	return nil
}

// Run has a host carry out a task, and waits for as long as that takes. A host that is silent may
// have done it, so nothing else is safe meanwhile.
func Run[Args, Result any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, Result], args Args) (Result, error) {
	return run(ctx, c, step, host, kind, args, false)
}

// Try is Run for a task that can be abandoned. It fails with fault.Silent if the host stays silent.
func Try[Args, Result any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, Result], args Args) (Result, error) {
	return run(ctx, c, step, host, kind, args, true)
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

func run[Args, Result any](ctx context.Context, c *Client, step Step, host string, kind wire.TaskKind[Args, Result], args Args, mayGiveUp bool) (result Result, err error) {
	task := wire.Task{ServerID: step.Subject(), Fence: step.Fence(), Kind: string(kind), NewsTo: c.node.Address(), NewsID: uuid.NewString()}
	if task.Args, err = json.Marshal(args); err != nil {
		return result, err
	}
	outcome, err := c.await(ctx, step, host, task, mayGiveUp)
	if err != nil {
		return result, err
	}
	if outcome.Error != nil {
		return result, outcome.Error
	}
	err = json.Unmarshal(outcome.Result, &result)
	return result, err
}

// await sends the task, and again whenever news of it stops. The agent joins a repeat to the task
// that it has, so a lost message or a restarted agent costs only time.
func (c *Client) await(ctx context.Context, step Step, host string, task wire.Task, mayGiveUp bool) (*wire.Outcome, error) {
	box := &mailbox{changed: make(chan struct{}, 1)}
	c.mu.Lock()
	c.waiting[task.NewsID] = box
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiting, task.NewsID)
	}()

	var news wire.News
	heard := time.Now()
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
			heard, pause = time.Now(), resendAfter
			step.Report(ctx, news.Progress, nil)
		case <-time.After(pause):
			if mayGiveUp && time.Since(heard) >= c.patience {
				return nil, fault.New(fault.Silent, "the host did not answer for %s", c.patience)
			}
			var brokerDown bool
			waiting := fault.New(fault.Silent, "waiting for the host to answer").WithDetail("waiting for %s to answer; is its agent running?", host)
			if pause, brokerDown = c.send(ctx, host, task); brokerDown {
				heard, waiting = time.Now(), fault.New(fault.Unavailable, "waiting for the message broker")
			}
			step.Report(ctx, news.Progress, waiting)
		}
	}
}

// send returns how long to wait for news, and whether the broker, rather than the host, is at fault.
func (c *Client) send(ctx context.Context, host string, task wire.Task) (pause time.Duration, brokerDown bool) {
	ctx, cancel := context.WithTimeout(ctx, resendAfter)
	defer cancel()
	if err := rpc.Cast(ctx, c.node, wire.AgentQueue(host), wire.RunTask, task); err != nil {
		return unsentPause, !errors.Is(err, rpc.ErrUnroutable)
	}
	return resendAfter, false
}
