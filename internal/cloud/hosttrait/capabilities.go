package hosttrait

// A capability is a trait of the kind Agent: something that an agent can do and the agents of schema 7 could not.
// Those report none. Each task that they did not know is a capability too, under the task's own name.
const (
	// Devices means that the agent renders disks and ports from their rows, and so takes a pin of the platform alone.
	Devices Trait = "agent:devices"
	// Lanes means that the agent runs a server's background task beside its other tasks.
	Lanes Trait = "agent:lanes"
)

// Capabilities lists those of this release that are not tasks.
func Capabilities() []Trait { return []Trait{Devices, Lanes} }
