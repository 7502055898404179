package wire

// Rejoin is what an agent asks when it starts, after its first heartbeat and before it takes any task.
// The answer gives, for each server that it names, the lowest fence that is still valid.
const Rejoin Method[RejoinRequest, RejoinReply] = "rejoin"

// RejoinRequest names a host and the servers in its journal that a late task could still affect.
type RejoinRequest struct {
	Host    string   `json:"host"`
	Servers []string `json:"servers"`
}

// SenderHost implements FromHost.
func (r RejoinRequest) SenderHost() string { return r.Host }

// RejoinReply maps servers to fences.
type RejoinReply struct {
	Fences map[string]Fence `json:"fences"`
}

// TakeOver tells a conductor that another has just given up its leases.
const TakeOver Method[None, None] = "take_over"

// The tasks that deal with a copy which will never be the guest.
const (
	// Retire cuts the power of a copy's guest, and then deletes the copy or quarantines it.
	Retire TaskKind[RetireArgs, None] = "retire"
	// Preserve quarantines a duplicate of a shared directory, in which another host's copy may have run.
	Preserve TaskKind[PreserveArgs, None] = "preserve"
)

// Keep says when Retire quarantines a copy. One that has not finished arriving is always deleted.
type Keep string

// The choices of Keep.
const (
	KeepNever   Keep = "never"
	KeepIfItRan Keep = "if_it_ran"
	KeepAlways  Keep = "always"
)

// RetireArgs names the copy to retire.
type RetireArgs struct {
	DiscardArgs
	Keep Keep `json:"keep"`
}

// PreserveArgs names this host's copy, and the one that another host has laid over it.
type PreserveArgs struct {
	CopyRef
	Other string `json:"other"`
	// As is the duplicate's id, if Other's may be taken by an earlier one.
	As string `json:"as,omitempty"`
}
