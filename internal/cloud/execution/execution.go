// Package execution holds the types of remote execution: minions' keys, and the results of jobs.
// The types are stored and sent as JSON, so their field tags and constant values never change.
package execution

// KeyState is what has been decided about a minion's key. The values are stored and sent.
type KeyState string

// The states of a key. A denied one came under a name that another key already had.
const (
	KeyPending  KeyState = "pending"
	KeyAccepted KeyState = "accepted"
	KeyRejected KeyState = "rejected"
	KeyDenied   KeyState = "denied"
)

// TargetStatus is how far a job has come on one minion. The values are stored and sent.
type TargetStatus string

// The states that need more work. Users see a held target, whose batch has not begun, as queued.
const (
	TargetHeld    TargetStatus = "held"
	TargetQueued  TargetStatus = "queued"
	TargetRunning TargetStatus = "running"
)

// The final states.
const (
	TargetOK          TargetStatus = "ok"
	TargetFailed      TargetStatus = "failed"
	TargetTimedOut    TargetStatus = "timed_out"
	TargetUndelivered TargetStatus = "undelivered"
	TargetCancelled   TargetStatus = "cancelled"
	TargetUnknown     TargetStatus = "unknown"
)

// Final reports whether the target has ended.
func (s TargetStatus) Final() bool {
	switch s {
	case TargetOK, TargetFailed, TargetTimedOut, TargetUndelivered, TargetCancelled, TargetUnknown:
		return true
	}
	return false
}

// Outcome is how a job ended on one minion.
type Outcome struct {
	Status TargetStatus `json:"status"`
	// ExitCode is nil unless the function ran to an end of its own.
	ExitCode *int   `json:"exit_code,omitempty"`
	Stdout   []byte `json:"stdout,omitempty"`
	Stderr   []byte `json:"stderr,omitempty"`
	// Truncated means that output past the minion's cap was dropped.
	Truncated bool `json:"truncated,omitempty"`
	// Reason says why, where the exit code does not.
	Reason string `json:"reason,omitempty"`
}

// Chunk is output of a job that is still running. One that is lost is made good by the Outcome.
type Chunk struct {
	Stderr bool `json:"stderr,omitempty"`
	// Start is the count of the stream's bytes before these.
	Start int    `json:"start"`
	Data  []byte `json:"data"`
}

// PinnedScript is a catalogue script as it was planned. The digest decides, since a NAME@VERSION can be deleted and added again.
type PinnedScript struct {
	Ref    string `json:"ref"`
	Digest string `json:"digest"`
}
