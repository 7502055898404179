package conductor

import (
	"github.com/ferry/ferry/conductor/standby"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (s *services) addStandbys() {
	standbys := standby.New(s.gate, s.agents, s.placer, s.cfg, s.log)
	rpc.Handle(s.node, wire.SyncStandbys, standbys.Sync)
	rpc.HandleAction(s.node, wire.ProtectServer, standbys.Protect)
	rpc.HandleAction(s.node, wire.UnprotectServer, standbys.Unprotect)
	rpc.HandleAction(s.node, wire.CompareStandby, standbys.Verify)
	s.doctors.AddCheck(standbys.Findings)
	s.loops = append(s.loops, standbys.Run)
}
