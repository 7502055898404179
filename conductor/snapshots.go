package conductor

import (
	"github.com/ferry/ferry/conductor/snapshot"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (s *services) addSnapshots() {
	snapshots := snapshot.New(s.gate, s.agents, s.cfg)
	rpc.HandleAction(s.node, wire.CreateSnapshot, snapshots.Create)
	rpc.HandleAction(s.node, wire.RemoveSnapshot, snapshots.Delete)
	rpc.HandleAction(s.node, wire.RollbackSnapshot, snapshots.Rollback)
}
