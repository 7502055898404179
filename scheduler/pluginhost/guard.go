package pluginhost

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/scheduler/pipeline"
	"github.com/ferry/ferry/scheduler/plugin"
)

const (
	// maxOverdue limits how many timed-out calls of one plugin may still be running, because Go cannot kill
	// their goroutines.
	maxOverdue = 32
	// maxWeight is small enough that subtracting one raw weight from another cannot overflow.
	maxWeight = math.MaxFloat64 / 2
)

// guard wraps a plugin, so that an error, a panic or a timeout in it fails only one decision.
type guard[Answer any] struct {
	name    string
	plugin  pipeline.Ask[Answer]
	check   func(Answer) error
	timeout time.Duration
	log     *slog.Logger
	// queue, if set, admits one call at a time. The timeout starts when the wait is over.
	queue   chan struct{}
	overdue atomic.Int64
}

type outcome[Answer any] struct {
	answers []Answer
	err     error
}

func (g *guard[Answer]) ask(ctx context.Context, request plugin.Request, hosts []plugin.Host) ([]Answer, error) {
	result := g.call(ctx, request, hosts)
	if result.err == nil || ctx.Err() != nil {
		return result.answers, ctx.Err()
	}
	return nil, fault.Hide(fault.Internal, "The scheduler plugin "+g.name+" failed", result.err)
}

func (g *guard[Answer]) call(ctx context.Context, request plugin.Request, hosts []plugin.Host) outcome[Answer] {
	if g.overdue.Load() >= maxOverdue {
		return outcome[Answer]{err: fmt.Errorf("%d earlier calls have still not returned", maxOverdue)}
	}
	// Time out before the RPC does. Otherwise the caller would never see the plugin's error, and would only
	// send the request again.
	if deadline, bounded := ctx.Deadline(); bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, time.Until(deadline)*9/10,
			errors.New("it gave no answer within bus.rpc_response_timeout"))
		defer cancel()
	}
	if g.queue != nil {
		select {
		case g.queue <- struct{}{}:
		case <-ctx.Done():
			return outcome[Answer]{err: context.Cause(ctx)}
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, g.timeout,
		fmt.Errorf("it gave no answer within %s (scheduler.plugin_timeout)", g.timeout))
	defer cancel()
	done := make(chan outcome[Answer], 1)
	go g.run(ctx, request, hosts, done)
	select {
	case result := <-done:
		if result.err == nil || ctx.Err() == nil {
			return result
		}
	case <-ctx.Done():
		g.overdue.Add(1)
		go func() {
			<-done
			g.overdue.Add(-1)
		}()
	}
	return outcome[Answer]{err: context.Cause(ctx)}
}

// run always sends on done, even if the plugin panics or ends its goroutine.
func (g *guard[Answer]) run(
	ctx context.Context, request plugin.Request, hosts []plugin.Host, done chan<- outcome[Answer],
) {
	result := outcome[Answer]{err: errors.New("it ended its goroutine")}
	defer func() {
		if cause := recover(); cause != nil {
			result.err = fmt.Errorf("it panicked: %v", cause)
			g.log.ErrorContext(ctx, "a plugin panicked", "plugin", g.name, "cause", cause, "stack", string(debug.Stack()))
		}
		if g.queue != nil {
			<-g.queue
		}
		done <- result
	}()
	answers, err := g.plugin(ctx, request, hosts)
	for i := 0; err == nil && i < len(answers); i++ {
		if err = g.check(answers[i]); err != nil {
			err = fmt.Errorf("on host %s: %w", hosts[i].Name, err)
		}
	}
	result = outcome[Answer]{answers, err}
}

func checkWeight(weight float64) error {
	if math.Abs(weight) <= maxWeight {
		return nil
	}
	return fmt.Errorf("%v is not a weight", weight)
}
