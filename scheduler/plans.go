package scheduler

import (
	"context"
	"slices"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/scheduler/pipeline"
	"github.com/ferry/ferry/scheduler/planner"
)

func (s service) planMoves(ctx context.Context, asked wire.BatchPlacement) ([]wire.Assignment, error) {
	fleet, err := s.current(ctx)
	inPlan := map[string]bool{}
	for _, server := range asked.Servers {
		inPlan[server.ServerID] = true
	}
	others := func(ids []string) []string {
		return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return inPlan[id] })
	}
	requests := make([]pipeline.Request, len(asked.Servers))
	for i := 0; i < len(requests) && err == nil; i++ {
		// Resolve only the hints that name servers outside the plan. The planner tracks those that it moves.
		server := asked.Servers[i]
		server.Hints.SameHost = others(server.Hints.SameHost)
		server.Hints.DifferentHost = others(server.Hints.DifferentHost)
		requests[i], err = resolve(s.db.Read(ctx), server)
		requests[i].Hints = asked.Servers[i].Hints
	}
	if err != nil {
		return nil, err
	}
	return planner.Plan(ctx, s.pipeline, fleet, asked, requests)
}
