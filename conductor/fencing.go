package conductor

import (
	"github.com/ferry/ferry/conductor/fencing"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (s *services) addFencing() {
	s.fences = fencing.New(s.gate.DB, s.gate.Runner, s.agents, s.cfg, s.log)
	rpc.Handle(s.node, wire.FenceHost, s.fences.Admit)
	rpc.Handle(s.node, wire.CheckFenceDevices, s.fences.Check)
	s.doctors.AddCheck(s.fences.Findings)
	s.loops = append(s.loops, s.fences.RunChecks)
}
