// Package hostop holds the options, states and phases of host operations: drains, restores and maintenances.
// The types are stored and sent as JSON, so their field tags and constant values never change.
package hostop

import "time"

// Kind is what an operation on whole hosts does. The API calls each a host operation.
type Kind string

// The kinds of upkeep.
const (
	Drain    Kind = "drain"
	Restore  Kind = "restore"
	Maintain Kind = "maintain"
)

// State is how an upkeep stands.
type State string

// The states of an upkeep. One that is paused or failed can be resumed.
const (
	Running    State = "running"
	Pausing    State = "pausing"
	Cancelling State = "cancelling"
	Paused     State = "paused"
	Failed     State = "failed"
	Cancelled  State = "cancelled"
	Done       State = "done"
)

// HoldingHosts lists the states in which an upkeep keeps others from its hosts.
var HoldingHosts = []State{Running, Pausing, Cancelling, Paused}

// HostPhase is how far an upkeep has come with one host.
type HostPhase string

// The phases of a turn, in their order.
const (
	HostWaiting   HostPhase = "waiting"
	HostDraining  HostPhase = "draining"
	HostScript    HostPhase = "script"
	HostVerifying HostPhase = "verifying"
	HostRebooting HostPhase = "rebooting"
	HostChecking  HostPhase = "checking"
	HostRestoring HostPhase = "restoring"
	HostDone      HostPhase = "done"
	// HostRemoved ends the turn of a host that was removed before it was done.
	HostRemoved HostPhase = "removed"
)

// HostsFinished lists the phases in which nothing is left to do.
var HostsFinished = []HostPhase{HostDone, HostRemoved}

// MovePhase is how far an upkeep has come with one move.
type MovePhase string

// The phases of a trip.
const (
	MovePlanned      MovePhase = "planned"
	MoveBlocked      MovePhase = "blocked"
	MoveMoving       MovePhase = "moving"
	MoveAwaitingLife MovePhase = "awaiting_life"
	MoveConfirming   MovePhase = "confirming"
	MoveReverting    MovePhase = "reverting"
	MoveDone         MovePhase = "moved"
	MoveFailed       MovePhase = "failed"
)

// MovesUnderWay lists the phases in which the guest may be off.
var MovesUnderWay = []MovePhase{MoveMoving, MoveAwaitingLife, MoveConfirming, MoveReverting}

// DoNotMove is the tag that keeps a server out of every drain.
const DoNotMove = "do-not-move"

// LifeCheck is what shows that a guest has survived its move.
type LifeCheck struct {
	Kind   LifeCheckKind `json:"kind"`
	Script string        `json:"script,omitempty"`
	Digest string        `json:"digest,omitempty"`
	Port   uint16        `json:"port,omitempty"`
}

// LifeCheckKind is a way to look for life.
type LifeCheckKind string

// The kinds of sign.
const (
	LifeByDisk   LifeCheckKind = "disk"
	LifeByAgent  LifeCheckKind = "agent"
	LifeByTCP    LifeCheckKind = "tcp"
	LifeByScript LifeCheckKind = "script"
)

// Options are what an operator asked for. They are stored.
type Options struct {
	Kind Kind `json:"kind"`
	// Target is a host's name; for Maintain, an expression of TargetKind.
	Target     string `json:"target"`
	TargetKind string `json:"target_kind,omitempty"`

	// Parallel is how many servers leave one host at a time.
	Parallel       int           `json:"parallel"`
	Life           LifeCheck     `json:"life"`
	LifeTimeout    time.Duration `json:"life_timeout"`
	Partial        bool          `json:"partial,omitempty"`
	ConfirmPending bool          `json:"confirm_pending,omitempty"`
	Return         bool          `json:"return,omitempty"`

	Script         string     `json:"script,omitempty"`
	Reboot         bool       `json:"reboot,omitempty"`
	Check          string     `json:"check,omitempty"`
	MaxUnavailable int        `json:"max_unavailable,omitempty"`
	StopBy         *time.Time `json:"stop_by,omitempty"`
	// The digests, and Life's, pin the scripts' text. Upkeeps from before schema 8 have none.
	ScriptDigest string `json:"script_digest,omitempty"`
	CheckDigest  string `json:"check_digest,omitempty"`
	// LeftOut names the machines that Target may mean but cannot take, with the reasons.
	LeftOut []string `json:"left_out,omitempty"`
}
