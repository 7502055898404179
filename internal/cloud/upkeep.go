package cloud

import "time"

// UpkeepKind is what an operation on whole hosts does. The API calls each a host operation.
type UpkeepKind string

// The kinds of upkeep.
const (
	Drain    UpkeepKind = "drain"
	Restore  UpkeepKind = "restore"
	Maintain UpkeepKind = "maintain"
)

// UpkeepState is how an upkeep stands.
type UpkeepState string

// The states of an upkeep. One that is paused or failed can be resumed.
const (
	UpkeepRunning    UpkeepState = "running"
	UpkeepPausing    UpkeepState = "pausing"
	UpkeepCancelling UpkeepState = "cancelling"
	UpkeepPaused     UpkeepState = "paused"
	UpkeepFailed     UpkeepState = "failed"
	UpkeepCancelled  UpkeepState = "cancelled"
	UpkeepDone       UpkeepState = "done"
)

// UpkeepsHolding lists the states in which an upkeep keeps others from its hosts.
var UpkeepsHolding = []UpkeepState{UpkeepRunning, UpkeepPausing, UpkeepCancelling, UpkeepPaused}

// TurnPhase is how far an upkeep has come with one host.
type TurnPhase string

// The phases of a turn, in their order.
const (
	TurnWaiting   TurnPhase = "waiting"
	TurnDraining  TurnPhase = "draining"
	TurnScript    TurnPhase = "script"
	TurnVerifying TurnPhase = "verifying"
	TurnRebooting TurnPhase = "rebooting"
	TurnChecking  TurnPhase = "checking"
	TurnRestoring TurnPhase = "restoring"
	TurnDone      TurnPhase = "done"
	// TurnRemoved ends the turn of a host that was removed before it was done.
	TurnRemoved TurnPhase = "removed"
)

// TurnsOver lists the phases in which nothing is left to do.
var TurnsOver = []TurnPhase{TurnDone, TurnRemoved}

// TripPhase is how far an upkeep has come with one move.
type TripPhase string

// The phases of a trip.
const (
	TripPlanned    TripPhase = "planned"
	TripBlocked    TripPhase = "blocked"
	TripMoving     TripPhase = "moving"
	TripWatching   TripPhase = "awaiting_life"
	TripConfirming TripPhase = "confirming"
	TripReverting  TripPhase = "reverting"
	TripDone       TripPhase = "moved"
	TripFailed     TripPhase = "failed"
)

// TripsUnderWay lists the phases in which the guest may be off.
var TripsUnderWay = []TripPhase{TripMoving, TripWatching, TripConfirming, TripReverting}

// DoNotMove is the tag that keeps a server out of every drain.
const DoNotMove = "do-not-move"

// Sign is what shows that a guest has survived its move.
type Sign struct {
	Kind   SignKind `json:"kind"`
	Script string   `json:"script,omitempty"`
	Digest string   `json:"digest,omitempty"`
	Port   uint16   `json:"port,omitempty"`
}

// SignKind is a way to look for life.
type SignKind string

// The kinds of sign.
const (
	SignDisk   SignKind = "disk"
	SignAgent  SignKind = "agent"
	SignTCP    SignKind = "tcp"
	SignScript SignKind = "script"
)

// UpkeepTerms are what an operator asked for. They are stored.
type UpkeepTerms struct {
	Kind UpkeepKind `json:"kind"`
	// Target is a host's name; for Maintain, an expression of TargetKind.
	Target     string `json:"target"`
	TargetKind string `json:"target_kind,omitempty"`

	// Parallel is how many servers leave one host at a time.
	Parallel       int           `json:"parallel"`
	Life           Sign          `json:"life"`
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
