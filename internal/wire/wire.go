// Package wire holds every message that one role sends another. Roles of neighbouring releases
// talk to each other, so fields are only ever added, and unknown ones are ignored.
package wire

// Method names a request and ties it to its reply.
type Method[Request, Reply any] string

// None is the reply of a method that only succeeds or fails.
type None struct{}

// The queues that all conductors, and all schedulers, share.
const (
	ConductorQueue = "ferry.conductor"
	SchedulerQueue = "ferry.scheduler"
)

// AgentQueue is the queue of one host's agent.
func AgentQueue(host string) string { return "ferry.compute." + host }

// HostAccountPrefix starts the name of a broker account that speaks only for the host whose name follows.
const HostAccountPrefix = "ferry-host-"

// HostPrivatePrefix starts the names of the private queues of such an account. No host's name has a slash.
func HostPrivatePrefix(host string) string { return AgentQueue(host) + "/" }

// FromHost is a request that a host's own broker account may send.
type FromHost interface {
	// SenderHost is the host that the request is about. It must match the sender's account.
	SenderHost() string
}

// FleetChanged tells a master, or a role that is waiting for a job, to read the database again. The job
// itself never crosses the broker, so a broker account is not enough to run commands.
const FleetChanged Method[None, None] = "fleet_changed"

// ReloadRoster has a master read the minions' keys again. It answers once it has disconnected the minions
// whose keys are gone.
const ReloadRoster Method[None, None] = "reload_roster"

// MasterQueue is the queue of one cluster's master.
func MasterQueue(cluster string) string { return "ferry.master." + cluster }
