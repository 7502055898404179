package wire

import (
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
)

// The tasks that move a volume of a server's copy to another backend. Their subject is the server.
const (
	// MirrorVolume copies the volume to its new place. A running guest then writes to both. Its undo is EndRetype.
	MirrorVolume TaskKind[MirrorVolumeArgs, None] = operation.StepMirrorVolume
	// SwitchVolume leaves the guest on the new place alone. If the agent reports a failure, the guest has not been
	// switched, and the old place has all that it has written.
	SwitchVolume TaskKind[DiskRef, None] = operation.StepSwitchVolume
	// EndRetype gives up any mirror, and deletes the disk's files if the guest has the disk in Ceph. It deletes no image.
	EndRetype TaskKind[DiskRef, None] = operation.StepEndRetype
)

// MirrorVolumeArgs names a disk, and says where it is to lie. A local one lies among the server's files.
type MirrorVolumeArgs struct {
	DiskRef
	To vm.Volume `json:"to"`
}
