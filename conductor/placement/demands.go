package placement

import (
	"context"
	"sync"

	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// Check refuses the first key and value that would not be honoured, given the filters that the scheduler
// runs.
func (p *Placer) Check(ctx context.Context, place demand.Source, pairs map[string]string) error {
	return demand.Check(place, pairs, p.Scheduler(ctx))
}

// Scheduler returns a function that asks the scheduler for its filters and weighers, once, when they are
// first needed.
func (p *Placer) Scheduler(ctx context.Context) demand.AskScheduler {
	return sync.OnceValues(func() (demand.Scheduler, error) {
		return rpc.Call(ctx, p.node, wire.SchedulerQueue, wire.DescribeScheduler, wire.None{})
	})
}
