// Package execution holds the types of remote execution: minions' keys, and the results of jobs.
// The types are stored and sent as JSON, so their field tags and constant values never change.
package execution

// KeyState is what has been decided about a minion's key. The values are stored and sent.
type KeyState string

// These are the states of a key. A key is denied if another key already has its minion's name.
const (
	KeyPending  KeyState = "pending"
	KeyAccepted KeyState = "accepted"
	KeyRejected KeyState = "rejected"
	KeyDenied   KeyState = "denied"
)

// TargetStatus is how far a job has come on one minion. The values are stored and sent.
type TargetStatus string

// These states are not final. A held target waits for its batch to begin, and users see it as queued.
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
	// ExitCode is nil unless the function exited by itself.
	ExitCode *int   `json:"exit_code,omitempty"`
	Stdout   []byte `json:"stdout,omitempty"`
	Stderr   []byte `json:"stderr,omitempty"`
	// Truncated means that output past the minion's cap was dropped.
	Truncated bool `json:"truncated,omitempty"`
	// Reason explains the status where the exit code does not.
	Reason string `json:"reason,omitempty"`
}

// Chunk is a piece of the output of a running job. A chunk may be lost, because the Outcome repeats the
// output.
type Chunk struct {
	Stderr bool `json:"stderr,omitempty"`
	// Start is the offset of Data in its stream.
	Start int    `json:"start"`
	Data  []byte `json:"data"`
}

// PinnedScript identifies a catalogue script as it was when the work was planned. The digest is what counts,
// because a NAME@VERSION can be deleted and added again with other text.
type PinnedScript struct {
	Ref    string `json:"ref"`
	Digest string `json:"digest"`
}
