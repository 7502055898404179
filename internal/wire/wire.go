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
