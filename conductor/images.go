package conductor

import (
	"github.com/ferry/ferry/conductor/imaging"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (s *services) addImages() {
	rpc.HandleAction(s.node, wire.SaveImage, imaging.New(s.gate, s.agents, s.volumes).Create)
}
