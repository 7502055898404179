package wire

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
)

// TaskKind names a task and ties its arguments to its result. Every task is safe to run twice.
type TaskKind[Args, Result any] string

// The tasks of a server's life.
const (
	// Spawn makes a server's first copy and starts it. It returns the hardware, pinned.
	Spawn TaskKind[NewCopy, vm.Hardware] = operation.StepSpawn
	// PowerOn starts a copy, unless it is sealed. It returns the hardware, pinned.
	PowerOn TaskKind[CopyRef, vm.Hardware] = operation.StepPowerOn
	// PowerOff shuts the guest down.
	PowerOff TaskKind[PowerOffArgs, None] = operation.StepPowerOff
	// Destroy removes all that a host has of a server.
	Destroy TaskKind[None, None] = "destroy"
)

// SimpleTask is the task of a simple operation, such as a pause.
func SimpleTask(action cloud.Action) TaskKind[CopyRef, None] { return TaskKind[CopyRef, None](action) }

// The tasks of a move.
const (
	// CheckCopy fails unless the copy is whole.
	CheckCopy TaskKind[CheckCopyArgs, CopyReport] = "check_copy"
	// PrepResize readies a destination.
	PrepResize TaskKind[PrepResizeArgs, PrepResizeResult] = operation.StepPrepResize
	// SendBase gives a destination the base image that it could not download.
	SendBase TaskKind[SendArgs, SendResult] = operation.StepSendBase
	// Precopy sends what it can of the disks while the guest runs.
	Precopy TaskKind[SendArgs, SendResult] = operation.StepPrecopy
	// ResizeInstance seals the source, shuts its guest down and sends the rest.
	ResizeInstance TaskKind[ResizeInstanceArgs, ResizeInstanceResult] = operation.StepResizeInstance
	// FinishResize makes the new copy the guest.
	FinishResize TaskKind[FinishResizeArgs, ActivateResult] = operation.StepFinishResize
	// Halt seals a copy and cuts its guest's power.
	Halt TaskKind[CopyRef, None] = "halt"
	// Restore lifts a copy's seal and makes it the guest again.
	Restore TaskKind[RestoreArgs, ActivateResult] = "restore"
	// Discard deletes a copy.
	Discard TaskKind[DiscardArgs, None] = operation.StepDiscard
	// Merge makes a copy the only one in its directory, and merges its layers into one overlay.
	Merge TaskKind[CopyRef, None] = operation.StepMerge
)

// CopyRef names a copy: a server's hardware and disks as one attempt at a build or a move made them.
// Between a move and its confirm or revert a server has two.
type CopyRef struct {
	Copy string `json:"copy"`
}

// CopyID gives the copy of any arguments that embed a CopyRef.
func (r CopyRef) CopyID() string { return r.Copy }

// NewCopy describes a copy to make.
type NewCopy struct {
	CopyRef
	Machine vm.Machine `json:"machine"`
	// Download is nil when the image has left the catalogue.
	Download *Download `json:"download,omitempty"`
	// StayOff keeps Spawn from starting it.
	StayOff bool `json:"stay_off,omitempty"`
}

// Download lets an agent fetch one image from the image API.
type Download struct {
	ImageID string `json:"image_id"`
	Grant   string `json:"grant"`
}

// GrantHeader carries Download.Grant to the image API.
const GrantHeader = "X-Ferry-Image-Grant"

// PowerOffArgs says how long the guest may take to stop before its power is cut.
type PowerOffArgs struct {
	CopyRef
	Timeout time.Duration `json:"timeout"`
}

// CheckCopyArgs names the copy to check. Leaving asks for what a destination needs to know of it too.
type CheckCopyArgs struct {
	CopyRef
	Leaving bool `json:"leaving,omitempty"`
	// Sizes are those that a move is to give the disks. With them, the copy must also be fit to move.
	Sizes map[string]int64 `json:"sizes,omitempty"`
}

// DiscardArgs names the copy to delete. Shared leaves its files, on which another host's copy stands.
type DiscardArgs struct {
	CopyRef
	Shared bool `json:"shared,omitempty"`
}

// CopyReport describes a whole copy.
type CopyReport struct {
	// Bytes is the space that the copy's layers take.
	Bytes int64 `json:"bytes"`
	// Sizes gives each disk's size as the guest sees it.
	Sizes map[string]int64 `json:"sizes"`
	// Dir names its instance directory, Tops its top layers, and Nonce is in a file that has just
	// been put there. A destination that finds it shares the directory.
	Dir   string            `json:"dir,omitempty"`
	Tops  map[string]string `json:"tops,omitempty"`
	Nonce string            `json:"nonce,omitempty"`
}

// PrepResizeArgs asks a destination to get ready.
type PrepResizeArgs struct {
	NewCopy
	// Source describes the copy that this one is to replace.
	Source CopyReport `json:"source"`
	// Replaces is that copy's id.
	Replaces string `json:"replaces,omitempty"`
	// Over names the copy to build upon, when the server stays on its host.
	Over string `json:"over,omitempty"`
}

// PrepResizeResult is a destination's answer.
type PrepResizeResult struct {
	// Peer is nil when nothing needs to be sent.
	Peer      *Peer `json:"peer,omitempty"`
	NeedsBase bool  `json:"needs_base,omitempty"`
	// Shared means that the destination sees the source's disks, so that only a base may need sending.
	Shared bool `json:"shared,omitempty"`
}

// Peer is how a source reaches, recognises and is admitted by a destination.
type Peer struct {
	Address     string `json:"address"`
	Fingerprint string `json:"fingerprint"`
	Ticket      string `json:"ticket"`
}

// SendArgs names what to send, and where.
type SendArgs struct {
	CopyRef
	Peer Peer `json:"peer"`
}

// SendResult counts the bytes that went over the network.
type SendResult struct {
	Bytes int64 `json:"bytes"`
}

// ResizeInstanceArgs asks the source to let the guest go.
type ResizeInstanceArgs struct {
	PowerOffArgs
	Peer *Peer `json:"peer,omitempty"`
	// NoForce fails the task, and leaves the guest running, if it does not stop in time.
	NoForce bool `json:"no_force,omitempty"`
}

// ResizeInstanceResult is the source's account. It holds durations, not times, since hosts' clocks differ.
type ResizeInstanceResult struct {
	SendResult
	// Layers counts each disk's layers, all of which the destination must have merged.
	Layers map[string]int `json:"layers"`
	// Shutdown is how long the guest took to stop, and Off how long ago that was.
	Shutdown time.Duration `json:"shutdown"`
	Off      time.Duration `json:"off"`
	Forced   bool          `json:"forced,omitempty"`
}

// FinishResizeArgs asks the destination to take the guest.
type FinishResizeArgs struct {
	RestoreArgs
	Layers map[string]int `json:"layers"`
}

// ActivateResult is the account of a host that has taken the guest.
type ActivateResult struct {
	// Problem says why the guest is not running, when it may have run here and so cannot simply go back.
	Problem string `json:"problem,omitempty"`
	// Hardware has any disk that the new flavor added.
	Hardware vm.Hardware `json:"hardware,omitzero"`
}

// RestoreArgs names the copy that is to be the guest, and whether it runs.
type RestoreArgs struct {
	CopyRef
	Start bool `json:"start"`
}
