package conductor

import (
	"context"

	"github.com/ferry/ferry/conductor/rebuild"
	"github.com/ferry/ferry/conductor/rescue"
	"github.com/ferry/ferry/conductor/shelve"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (s *services) addRebuilds() {
	s.lifecycles.UseVolumes(s.volumes)
	s.rebuilds = rebuild.New(s.gate, s.agents, s.placer, s.cleanups, s.evacuations, s.volumes, s.cfg)
	rpc.HandleAction(s.node, wire.RebuildServer, s.rebuilds.Rebuild)

	rescues := rescue.New(s.gate, s.agents, s.cfg)
	rpc.HandleAction(s.node, wire.RescueServer, rescues.Rescue)
	rpc.HandleAction(s.node, wire.UnrescueServer, rescues.Unrescue)

	shelves := shelve.New(s.gate, s.agents, s.placer, s.cleanups, s.evacuations, s.volumes, s.cfg)
	rpc.HandleAction(s.node, wire.ShelveServer, shelves.Shelve)
	rpc.HandleAction(s.node, wire.OffloadServer, shelves.Offload)
	rpc.HandleAction(s.node, wire.UnshelveServer, shelves.Unshelve)
	s.loops = append(s.loops, func(ctx context.Context) { shelves.RunOffloads(ctx, s.log) })
}
