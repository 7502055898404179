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
	return slices.Concat(a.volumes.Handlers(), a.guests.VolumeHandlers(), a.guests.RetypeHandlers(),
		a.moves.VolumeHandlers())
}

func (a *agent) addVolumeHandlers() {
	rpc.HandleAction(a.node, wire.DropVolume, a.volumes.Drop)
	rpc.Handle(a.node, wire.InspectPool, a.volumes.InspectPool)
}

// hold is called before each task, and returns what is called after it.
func (a *agent) hold(serverID, kind string) (release func()) {
	releaseStandby := a.standbys.Hold(serverID, kind)
	return func() {
		releaseStandby()
		a.volumes.TaskEnded(serverID)
	}
}
