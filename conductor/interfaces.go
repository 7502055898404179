package conductor

import (
	"github.com/ferry/ferry/conductor/nic"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (s *services) addInterfaces() {
	nics := nic.New(s.gate, s.agents, s.ovn, s.cfg)
	rpc.Handle(s.node, wire.AddInterface, nics.Attach)
	rpc.HandleAction(s.node, wire.RemoveInterface, nics.Detach)
	rpc.HandleAction(s.node, wire.SwitchInterface, nics.Switch)
	rpc.Handle(s.node, wire.ConvertNetwork, nics.Convert)
}
