package wire

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
)

// TaskKind names a task and ties its arguments to its result. Every task is safe to run twice.
type TaskKind[Args, Result any] string

// The tasks of a server's life cycle.
const (
	// Spawn makes a server's first copy and starts it. It returns the pinned hardware.
	Spawn TaskKind[NewCopy, vm.Hardware] = operation.StepSpawn
	// PowerOn starts a copy, unless it is sealed. It returns the pinned hardware.
	PowerOn TaskKind[PowerOnArgs, vm.Hardware] = operation.StepPowerOn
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

// CopyRef names a copy, which is a server's hardware and disks as one attempt at a build or a move made them.
// A server has two copies between a move and its confirm or revert.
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
	// Backup names a backup from which the disks are filled. The machine must have that backup's base, and each of
	// its disks at no smaller a size. The agent needs the capability hosttrait.FromBackup.
	Backup string `json:"backup,omitempty"`
	// BackupVolumes maps each local volume that is filled from the backup to its disk there. The backup's other
	// volumes are left out.
	BackupVolumes map[string]string `json:"backup_volumes,omitempty"`
	// Volumes says, by the name of its disk, where each local volume lies on this host. Each is linked in as by
	// AttachVolume. A new copy never makes up an empty disk for a volume.
	Volumes map[string]VolumeRef `json:"volumes,omitempty"`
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

// CheckCopyArgs names the copy to check. Leaving also asks for the Dir, Tops and Nonce of the CopyReport,
// which a destination needs.
type CheckCopyArgs struct {
	CopyRef
	Leaving bool `json:"leaving,omitempty"`
	// Sizes are the sizes that a move will give the disks. If they are set, the copy must also be fit to move.
	Sizes map[string]int64 `json:"sizes,omitempty"`
	// ToStandby means that the destination has the server's standby, which is to be brought up to date.
	ToStandby bool `json:"to_standby,omitempty"`
}

// DiscardArgs names the copy to delete. Shared keeps its files, because another host's copy depends on them.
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
	// RemoteRoot means that the root disk is not among them, since it lies in Ceph.
	RemoteRoot bool `json:"remote_root,omitempty"`
	// Dir is the copy's instance directory, and Tops names each disk's top layer. The source has just written
	// Nonce to a file in that directory. A destination that finds the nonce knows that it shares the directory.
	Dir   string            `json:"dir,omitempty"`
	Tops  map[string]string `json:"tops,omitempty"`
	Nonce string            `json:"nonce,omitempty"`
	// Snapshots gives the top layers of each snapshot, which keep their names on every host. Over names the one of
	// their layers on which each disk's own lie.
	Snapshots map[string]map[string]string `json:"snapshots,omitempty"`
	Over      map[string]string            `json:"over,omitempty"`
	// Checkpoint is the one that the standby holds, if ToStandby was asked for and the standby is up to date.
	// Otherwise WhyWhole says why the disks will be sent whole. Sent counts what it took to bring it up to date.
	Checkpoint string `json:"checkpoint,omitempty"`
	WhyWhole   string `json:"why_whole,omitempty"`
	Sent       int64  `json:"sent,omitempty"`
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
	// Live is for a live migration. Only an agent that knows LiveMigrate is given it.
	Live bool `json:"live,omitempty"`
	// Standby names the server's standby on the destination, if it has one there.
	Standby string `json:"standby,omitempty"`
}

// PrepResizeResult is a destination's answer.
type PrepResizeResult struct {
	// Peer is nil when nothing needs to be sent.
	Peer      *Peer `json:"peer,omitempty"`
	NeedsBase bool  `json:"needs_base,omitempty"`
	// Shared means that the destination sees the source's disks, so that only a base may need sending.
	Shared bool `json:"shared,omitempty"`
	// FromStandby means that the new copy is built on the standby, so that only the changes are sent. The standby
	// stays whole until the guest starts there. A live migration then has to end with Merge on the destination.
	FromStandby bool `json:"from_standby,omitempty"`
}

// Peer holds what a source needs to connect to a destination, to verify it, and to be admitted by it.
type Peer struct {
	Address     string `json:"address"`
	Fingerprint string `json:"fingerprint"`
	Ticket      string `json:"ticket"`
	// Compare names the destination's copy, if that has older disks and needs only what has changed in them. An
	// agent that ignores it sends the whole overlays, with the same result.
	Compare string `json:"compare,omitempty"`
	// Since, if set with Compare, names the checkpoint that those disks hold.
	Since string `json:"since,omitempty"`
	// OnlyVolumes, if set with Compare, means that the destination keeps its older disks but for the volumes.
	OnlyVolumes bool `json:"only_volumes,omitempty"`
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

// ResizeInstanceArgs asks the source to stop the guest and send the rest of its disks.
type ResizeInstanceArgs struct {
	PowerOffArgs
	Peer *Peer `json:"peer,omitempty"`
	// NoForce fails the task, and leaves the guest running, if it does not stop in time.
	NoForce bool `json:"no_force,omitempty"`
}

// ResizeInstanceResult is the source's report. It holds durations, not times, since hosts' clocks differ.
type ResizeInstanceResult struct {
	SendResult
	// Layers counts each disk's layers, all of which the destination must have merged.
	Layers map[string]int `json:"layers"`
	// RootStays means that the root disk did not have to be sent.
	RootStays bool `json:"root_stays,omitempty"`
	// Shutdown is how long the guest took to stop. Off is how long it has been off since.
	Shutdown time.Duration `json:"shutdown"`
	Off      time.Duration `json:"off"`
	Forced   bool          `json:"forced,omitempty"`
}

// FinishResizeArgs asks the destination to take the guest.
type FinishResizeArgs struct {
	RestoreArgs
	Layers map[string]int `json:"layers"`
}

// ActivateResult is the report of a host that has made a copy the guest.
type ActivateResult struct {
	// Problem says why the guest is not running. It is reported here, and not as a failure, when the guest may
	// have run on this host, because the move then cannot simply be undone.
	Problem string `json:"problem,omitempty"`
	// Hardware has any disk that the new flavor added.
	Hardware vm.Hardware `json:"hardware,omitzero"`
	// Snapshots is what the copy has, in the result of Inherit. An older agent leaves it out.
	Snapshots *SnapshotUsage `json:"snapshots,omitempty"`
	// Promoted is what the standby held, in the result of Promote.
	Promoted StandbyStatus `json:"promoted,omitzero"`
}

// RestoreArgs names the copy that is to be the guest, and whether it runs.
type RestoreArgs struct {
	CopyRef
	Start bool `json:"start"`
}
