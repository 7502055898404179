package wire

// Rejoin is what an agent asks when it starts, after its first heartbeat and before it takes any task.
// The answer gives, for each server that it names, the lowest fence that is still valid.
const Rejoin Method[Return, Floors] = "rejoin"

// Return names a host and the servers in its journal that a late task could still affect.
type Return struct {
	Host    string   `json:"host"`
	Servers []string `json:"servers"`
}

// Speaker implements FromHost.
func (r Return) Speaker() string { return r.Host }

// Floors maps servers to fences.
type Floors struct {
	Fences map[string]Fence `json:"fences"`
}

// TakeOver tells a conductor that another has just given up its leases.
const TakeOver Method[None, None] = "take_over"

// The tasks that deal with a copy which will never be the guest.
const (
	// Retire cuts the power of a copy's guest, and then deletes the copy or quarantines it.
	Retire TaskKind[Retirement, None] = "retire"
	// Preserve quarantines a duplicate of a shared directory, in which another host's copy may have run.
	Preserve TaskKind[Preservation, None] = "preserve"
)

// Keep says when Retire quarantines a copy. One that has not finished arriving is always deleted.
type Keep string

// The choices of Keep.
const (
	KeepNever   Keep = "never"
	KeepIfItRan Keep = "if_it_ran"
	KeepAlways  Keep = "always"
)

// Retirement names the copy to retire.
type Retirement struct {
	Disposal
	Keep Keep `json:"keep"`
}

// Preservation names this host's copy, and the one that another host has laid over it.
type Preservation struct {
	CopyRef
	Other string `json:"other"`
	// As is the duplicate's id, if Other's may be taken by an earlier one.
	As string `json:"as,omitempty"`
}
