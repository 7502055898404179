package compute

import (
	"slices"

	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/compute/volume"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (a *agent) volumeHandlers() []tasks.Handler {
	a.volumes = volume.New(a.guests)
	return slices.Concat(a.volumes.Handlers(), a.guests.VolumeHandlers(), a.moves.VolumeHandlers())
}

func (a *agent) addVolumeHandlers() { rpc.HandleAction(a.node, wire.DropVolume, a.volumes.Drop) }
