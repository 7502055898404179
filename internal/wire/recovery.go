package wire

import (
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
)

// Rejoin is what an agent asks when it starts, after its first heartbeat and before it takes any task. For
// each server in the request, the reply gives the lowest fence that is still valid.
const Rejoin Method[RejoinRequest, RejoinReply] = "rejoin"

// RejoinRequest names a host and the servers in its journal that a late task could still affect.
type RejoinRequest struct {
	Host    string   `json:"host"`
	Servers []string `json:"servers"`
}

// SenderHost implements FromHost.
func (r RejoinRequest) SenderHost() string { return r.Host }

// RejoinReply gives the lowest fences that are still valid, by server.
type RejoinReply struct {
	// Fences applies to every lane that has no entry in LaneFences.
	Fences     map[string]Fence                    `json:"fences"`
	LaneFences map[string]map[operation.Lane]Fence `json:"lane_fences,omitempty"`
}

// TakeOver tells a conductor that another has just given up its leases.
const TakeOver Method[None, None] = "take_over"

// The tasks that deal with a copy which will never be the guest.
const (
	// Retire cuts the power of a copy's guest, and then deletes the copy or quarantines it.
	Retire TaskKind[RetireArgs, None] = operation.StepRetire
	// Preserve quarantines a duplicate of a shared directory, in which another host's copy may have run.
	Preserve TaskKind[PreserveArgs, None] = "preserve"
)

// QuarantinePolicy says when Retire quarantines a copy. One that has not finished arriving is always deleted.
type QuarantinePolicy string

// The choices of Keep.
const (
	KeepNever   QuarantinePolicy = "never"
	KeepIfItRan QuarantinePolicy = "if_it_ran"
	KeepAlways  QuarantinePolicy = "always"
)

// RetireArgs names the copy to retire.
type RetireArgs struct {
	DiscardArgs
	Keep QuarantinePolicy `json:"keep"`
}

// PreserveArgs names this host's copy, and the Other copy, whose layers another host has put on top of it.
type PreserveArgs struct {
	CopyRef
	Other string `json:"other"`
	// As is the id to give the duplicate, and defaults to Other. Set it if an earlier duplicate may have that
	// id.
	As string `json:"as,omitempty"`
}

// EvacuateServer asks a conductor to restart a server whose host has been forced down.
const EvacuateServer Method[EvacuationRequest, None] = "evacuate_server"

// EvacuationRequest names the server, and perhaps its new host.
type EvacuationRequest struct {
	ServerRequest
	Host string `json:"host,omitempty"`
	// LoseDisks rebuilds the server from its image. Without it, the new host must see the old host's instance
	// directory, or have the server's standby.
	LoseDisks bool `json:"lose_disks,omitempty"`
	// AcceptLag allows a standby that is older than failover.max_lag.
	AcceptLag bool `json:"accept_lag,omitempty"`
	// LeaveVolumes detaches the local volumes that cannot come along, and leaves their data on the dead host.
	LeaveVolumes bool `json:"leave_volumes,omitempty"`
	// AdminPass goes on the config drive.
	AdminPass string `json:"admin_pass,omitempty"`
}

// FindDisks asks whether a host can see the instance directory of a copy that is the guest on another host.
const FindDisks Method[CopyQuery, bool] = "find_disks"

// Inherit creates a copy from the disks that another host has left in a shared directory, and makes that copy
// the guest.
const Inherit TaskKind[InheritArgs, ActivateResult] = "inherit"

// InheritArgs describes the new copy, and names the old.
type InheritArgs struct {
	NewCopy
	Replaces string `json:"replaces"`
	// LeftBehind lists the local volumes that were detached by force. Their layers go to a quarantined copy, which
	// has the id Replaces.
	LeftBehind []vm.Disk `json:"left_behind,omitempty"`
}

// AgentNeeds implements HasNeeds. An older agent would sweep the layers of LeftBehind away.
func (a InheritArgs) AgentNeeds() []hosttrait.Trait {
	if len(a.LeftBehind) == 0 {
		return nil
	}
	return []hosttrait.Trait{hosttrait.Volumes}
}

// These tasks send a base from one host to another when its image is no longer in the catalogue.
const (
	// ExpectBase has the destination issue a transfer ticket for the base.
	ExpectBase TaskKind[NewCopy, PrepResizeResult] = operation.StepExpectBase
	// DonateBase sends the base from a host's cache. That host does not need a copy of the server.
	DonateBase TaskKind[DonateBaseArgs, SendResult] = "donate_base"
)

// DonateBaseArgs names the base to send, and where.
type DonateBaseArgs struct {
	Base cloud.Base `json:"base"`
	Peer Peer       `json:"peer"`
}
