package conductor

import (
	"context"

	"github.com/ferry/ferry/conductor/binding"
	"github.com/ferry/ferry/conductor/ovn"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (s *services) addNetworks() {
	s.ovn = ovn.New(s.cfg.Network, s.gate.DB, s.node, s.log)
	if !s.cfg.Network.HasOVN() {
		return
	}
	rpc.HandleAction(s.node, wire.NetworksChanged, s.ovn.HandleChanged)
	rpc.HandleAction(s.node, wire.AwaitPorts, s.ovn.HandleAwait)
	bindings := &binding.Service{DB: s.gate.DB, OVN: s.ovn, Log: s.log}
	s.gate.Runner.Follower, s.moves.RequireNetwork = bindings, bindings.RequireOVN
	s.doctors.AddCheck(s.ovn.Findings)
	s.loops = append(s.loops, s.ovn.Run, func(ctx context.Context) {
		bindings.Run(ctx, s.cfg.Network.RepairInterval.Duration)
	})
}
