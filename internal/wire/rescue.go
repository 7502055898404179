package wire

import (
	"cmp"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
)

// These requests ask a conductor to begin and to end a rescue.
const (
	RescueServer   Method[RescueRequest, None] = "rescue_server"
	UnrescueServer Method[ServerRequest, None] = "unrescue_server"
)

// RescueRequest names the server, and the image to boot it from.
type RescueRequest struct {
	ServerRequest
	// Image is nil for the server's own.
	Image     *cloud.Image `json:"image,omitempty"`
	AdminPass string       `json:"admin_pass,omitempty"`
	// VolumeBacked allows a server that boots from a volume.
	VolumeBacked bool `json:"volume_backed,omitempty"`
}

// Validate implements Validator.
func (r RescueRequest) Validate() error {
	return cmp.Or(r.ServerRequest.Validate(), checkShort("adminPass", r.AdminPass))
}

// The tasks of a rescue. None of them changes the copy's own disks.
const (
	// PrepRescue makes the rescue disk, while the guest still runs.
	PrepRescue TaskKind[PrepRescueArgs, None] = operation.StepPrepRescue
	// Rescue shuts the guest down, and starts it from the rescue disk.
	Rescue TaskKind[PowerOffArgs, None] = operation.StepRescue
	// Unrescue undoes both.
	Unrescue TaskKind[UnrescueArgs, UnrescueResult] = operation.StepUnrescue
)

// PrepRescueArgs describes a copy's rescue disk.
type PrepRescueArgs struct {
	CopyRef
	Disk     vm.Rescue `json:"disk"`
	Download *Download `json:"download,omitempty"`
	// AdminPass goes on the config drive that the guest has during the rescue.
	AdminPass string `json:"admin_pass,omitempty"`
}

// UnrescueArgs names the copy, and says whether its guest is to run afterwards.
type UnrescueArgs struct {
	PowerOffArgs
	Start bool `json:"start"`
}

// UnrescueResult reports that the rescue is over. Problem says why the guest did not start from its own disk.
type UnrescueResult struct {
	Problem string `json:"problem,omitempty"`
}
