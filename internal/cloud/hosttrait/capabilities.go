package hosttrait

// A capability is a trait of the kind Agent. It names something that an agent can do and the agents of schema
// 7 could not. Those agents report no capabilities. Each task added since then is also a capability, under
// the task's own name.
const (
	// Devices means that the agent renders disks and ports from their database rows, so it accepts pinned XML
	// that holds only the platform.
	Devices Trait = "agent:devices"
	// Lanes means that the agent runs a server's background task beside its other tasks.
	Lanes Trait = "agent:lanes"
	// FromBackup means that the agent fills a new copy's disks from the backup that wire.NewCopy names.
	FromBackup Trait = "agent:from_backup"
	// Volumes means that the agent keeps volumes, and runs and moves a machine that has some.
	Volumes Trait = "agent:volumes"
	// Ports means that the agent knows ports under OVN, ports with ids of their own, and ports with several addresses.
	Ports Trait = "agent:ports"
)

// Capabilities lists this release's capabilities, except those that are named after tasks.
func Capabilities() []Trait { return []Trait{Devices, Lanes, FromBackup, Volumes, Ports} }
