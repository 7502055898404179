// Package hostop holds the options, states and phases of host operations: drains, restores and maintenances.
// The types are stored and sent as JSON, so their field tags and constant values never change.
package hostop

import "time"

// Kind says what a host operation does.
type Kind string

// The kinds of host operation.
const (
	Drain    Kind = "drain"
	Restore  Kind = "restore"
	Maintain Kind = "maintain"
)

// State is the state of a host operation as a whole.
type State string

// The states of a host operation. One that is paused or failed can be resumed.
const (
	Running    State = "running"
	Pausing    State = "pausing"
	Cancelling State = "cancelling"
	Paused     State = "paused"
	Failed     State = "failed"
	Cancelled  State = "cancelled"
	Done       State = "done"
)

// HoldingHosts lists the states in which a host operation keeps other host operations off its hosts.
var HoldingHosts = []State{Running, Pausing, Cancelling, Paused}

// HostPhase is how far a host operation has come with one host.
type HostPhase string

// The phases of a host task, in their order.
const (
	HostWaiting   HostPhase = "waiting"
	HostDraining  HostPhase = "draining"
	HostScript    HostPhase = "script"
	HostVerifying HostPhase = "verifying"
	HostRebooting HostPhase = "rebooting"
	HostChecking  HostPhase = "checking"
	HostRestoring HostPhase = "restoring"
	HostDone      HostPhase = "done"
	// HostRemoved ends the task of a host that was removed before the task was done.
	HostRemoved HostPhase = "removed"
)

// HostsFinished lists the phases in which nothing is left to do.
var HostsFinished = []HostPhase{HostDone, HostRemoved}

// MovePhase is how far a host operation has come with one server's move.
type MovePhase string

// The phases of a server move.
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

// Mode says how a host operation moves running servers.
type Mode string

// The modes. A host operation that was stored without one is cold.
const (
	// ModeAuto moves a server live where that is possible, and cold otherwise.
	ModeAuto Mode = "auto"
	ModeLive Mode = "live"
	ModeCold Mode = "cold"
)

// LifeCheck says how to check that a guest has survived its move.
type LifeCheck struct {
	Kind   LifeCheckKind `json:"kind"`
	Script string        `json:"script,omitempty"`
	Digest string        `json:"digest,omitempty"`
	Port   uint16        `json:"port,omitempty"`
}

// LifeCheckKind is a way to check that a guest is alive.
type LifeCheckKind string

// The kinds of life check.
const (
	LifeByDisk   LifeCheckKind = "disk"
	LifeByAgent  LifeCheckKind = "agent"
	LifeByTCP    LifeCheckKind = "tcp"
	LifeByScript LifeCheckKind = "script"
)

// Options are what an operator asked for. They are stored.
type Options struct {
	Kind Kind `json:"kind"`
	// Target is a host's name. For Maintain it is a target expression, whose syntax TargetKind names.
	Target     string `json:"target"`
	TargetKind string `json:"target_kind,omitempty"`

	Mode Mode `json:"mode,omitempty"`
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
	// ScriptDigest, CheckDigest and Life.Digest pin the scripts' text. Host operations from before schema 8
	// have no digests.
	ScriptDigest string `json:"script_digest,omitempty"`
	CheckDigest  string `json:"check_digest,omitempty"`
	// LeftOut names the machines that may match Target but cannot be included, each with the reason.
	LeftOut []string `json:"left_out,omitempty"`
}

// MoveKind says what a move takes off a host, if that is not a server. The values are stored and shown.
type MoveKind string

// A local volume that no guest has, and a snapshot of a local volume, each move by themselves.
const (
	VolumeMove         MoveKind = "volume"
	VolumeSnapshotMove MoveKind = "volume_snapshot"
)
