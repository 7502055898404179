package conductor

import (
	"context"

	"github.com/ferry/ferry/conductor/failover"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (s *services) addFailover() {
	failovers := failover.New(s.evacuations, s.fences, s.node, s.cfg, s.log)
	rpc.Handle(s.node, wire.EvacuateHost, failovers.Evacuate)
	rpc.Handle(s.node, wire.PlanHostEvacuation, failovers.Plan)
	rpc.Handle(s.node, wire.DescribeFailover, failovers.Describe)
	rpc.HandleAction(s.node, wire.Echo, func(context.Context, wire.None) error { return nil })
	s.doctors.AddCheck(failovers.Findings)
	if s.cfg.Failover.Enabled {
		s.loops = append(s.loops, failovers.Watch)
	}
}
