package wire

import (
	"cmp"
	"time"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
)

// The tasks of a live resize, and of a revert that keeps the guest's writes.
const (
	// HotPlug gives a guest a number of vCPUs and an amount of memory, now and for its next start.
	HotPlug TaskKind[HotPlugArgs, HotPlugResult] = operation.StepHotPlug
	// GrowDisks grows a guest's disks, whether or not it runs. It returns the pinned hardware.
	GrowDisks TaskKind[GrowDisksArgs, vm.Hardware] = operation.StepGrowDisks
	// GrowFilesystem has the guest agent fill the root disk.
	GrowFilesystem TaskKind[CopyRef, None] = operation.StepGrowFilesystem
	// PrepReturn readies the host that a server has left, and that still has its old copy, to take it back.
	PrepReturn TaskKind[PrepReturnArgs, PrepReturnResult] = operation.StepPrepReturn
)

// HotPlugArgs names the size that the guest is to have.
type HotPlugArgs struct {
	CopyRef
	Size vm.Compute `json:"size"`
	// AllowMore accepts a guest that does not give back all that it is asked to.
	AllowMore bool `json:"allow_more,omitempty"`
	// Restart restarts a guest that does not reach the size, and gives it ShutdownTimeout to stop.
	Restart         bool          `json:"restart,omitempty"`
	ShutdownTimeout time.Duration `json:"shutdown_timeout,omitempty"`
}

// HotPlugResult is what the guest has in the end.
type HotPlugResult struct {
	Has vm.Compute `json:"has"`
	// Defined means that the guest's next start will have the size that was asked for.
	Defined bool `json:"defined"`
	// Problem says why Has is not that size, or why it is not Defined.
	Problem string `json:"problem,omitempty"`
	// Online means that the guest agent reports all that is plugged in to be in use.
	Online    bool        `json:"online,omitempty"`
	Running   bool        `json:"running"`
	Restarted bool        `json:"restarted,omitempty"`
	Hardware  vm.Hardware `json:"hardware,omitzero"`
}

// GrowDisksArgs gives the sizes of the disks that a flavor sets.
type GrowDisksArgs struct {
	CopyRef
	RootBytes      int64 `json:"root_bytes"`
	EphemeralBytes int64 `json:"ephemeral_bytes"`
}

// PrepReturnArgs describes the copy to make, and the two that exist.
type PrepReturnArgs struct {
	NewCopy
	// Kept is the old copy on this host. Replaces is the guest's copy, which Source describes.
	Kept     string     `json:"kept"`
	Replaces string     `json:"replaces"`
	Source   CopyReport `json:"source"`
	// Stacked means that the guest's layers lie over the kept copy's, so that nothing has to travel.
	Stacked bool `json:"stacked,omitempty"`
	// OnlyVolumes takes only the volumes from the guest's copy, and the other disks from the kept one.
	OnlyVolumes bool `json:"only_volumes,omitempty"`
}

// PrepReturnResult has no Peer if the copies are stacked.
type PrepReturnResult struct {
	Peer *Peer `json:"peer,omitempty"`
}

// These are queries to an agent.
const (
	// CheckLiveResize says whether a running guest could take the size of a machine.
	CheckLiveResize Method[LiveResizeQuery, LiveResizeCheck] = "check_live_resize"
	// CountWrites gives the bytes that a running guest has written since it started on its host.
	CountWrites Method[GuestQuery, int64] = "count_writes"
)

// LiveResizeQuery names a copy and its future.
type LiveResizeQuery struct {
	CopyQuery
	Machine        vm.Machine `json:"machine"`
	GrowFilesystem bool       `json:"grow_filesystem,omitempty"`
}

// LiveResizeCheck says why the guest cannot be resized while it runs, or is empty.
type LiveResizeCheck struct {
	Refusal string `json:"refusal,omitempty"`
}

// The API sends these to a conductor. An older one would ignore the options of a plain confirm or revert.
const (
	ConfirmWithOptions Method[DecisionRequest, None]     = "confirm_with_options"
	RevertWithOptions  Method[DecisionRequest, None]     = "revert_with_options"
	PlanRevert         Method[ServerRequest, RevertPlan] = "plan_revert"
)

// DecisionRequest asks for a confirm or a revert.
type DecisionRequest struct {
	ServerRequest
	// Restart allows a restart of a guest that does not take its size while it runs.
	Restart bool `json:"restart,omitempty"`
	// KeepWrites has the revert of a cold move take along what the guest has written since.
	KeepWrites bool `json:"keep_writes,omitempty"`
	// RollBackVolumes lets a revert do without what the guest has written to its local volumes, which is quarantined.
	RollBackVolumes bool `json:"roll_back_volumes,omitempty"`
}

// RevertPlan is what a plain revert would drop.
type RevertPlan struct {
	// KeepsWrites is true for a live resize. Otherwise Written is nil if the guest's host cannot count it.
	KeepsWrites  bool   `json:"keeps_writes"`
	Written      *int64 `json:"written,omitempty"`
	KeepsVolumes bool   `json:"keeps_volumes,omitempty"`
}

// ResizePlan says whether a resize would be live, and if not, why not.
type ResizePlan struct {
	Live    bool   `json:"live"`
	WhyCold string `json:"why_cold,omitempty"`
}

func (r HotPlugResult) check(asked HotPlugArgs) error {
	err := cmp.Or(must(min(r.Has.VCPUs, r.Has.RAMMiB) > 0, "the guest has %s", r.Has),
		must(r.Problem != "" || r.Defined && r.Has == asked.Size, "the guest has %s for no reason", r.Has))
	if r.Defined {
		return cmp.Or(err, checkPinned(r.Hardware))
	}
	return err
}

func (r PrepReturnResult) check(asked PrepReturnArgs) error {
	if asked.Stacked {
		return must(r.Peer == nil, "it expects a transfer of layers that it has")
	}
	return PrepResizeResult{Peer: r.Peer}.check(PrepResizeArgs{})
}
