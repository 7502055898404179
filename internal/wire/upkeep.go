package wire

import (
	"net/netip"
	"time"

	"github.com/ferry/ferry/internal/cloud"
)

// What the API asks of a conductor about whole hosts. StartUpkeep gives the upkeep's id.
const (
	PlanUpkeep  Method[UpkeepRequest, UpkeepPlan] = "plan_upkeep"
	StartUpkeep Method[UpkeepRequest, string]     = "start_upkeep"
	SteerUpkeep Method[Steering, None]            = "steer_upkeep"
)

// UpkeepRequest asks for a drain, a restore or a maintenance.
type UpkeepRequest struct {
	Caller cloud.Caller      `json:"caller"`
	Terms  cloud.UpkeepTerms `json:"terms"`
}

// UpkeepPlan is what an upkeep would do. Refusal is why it would not start.
type UpkeepPlan struct {
	Hosts   []string      `json:"hosts"`
	Trips   []PlannedTrip `json:"trips"`
	Refusal string        `json:"refusal,omitempty"`
	// Terms are the request's, with its scripts pinned.
	Terms cloud.UpkeepTerms `json:"terms"`
}

// PlannedTrip is a move in the turn of Host, or the Problem that stands in its way.
type PlannedTrip struct {
	Host        string        `json:"host"`
	ServerID    string        `json:"server_id"`
	Name        string        `json:"name"`
	Source      string        `json:"source"`
	Destination string        `json:"destination,omitempty"`
	Running     bool          `json:"running,omitempty"`
	Problem     string        `json:"problem,omitempty"`
	Bytes       int64         `json:"bytes,omitempty"`
	Off         time.Duration `json:"off,omitempty"`
}

// Steering asks for an upkeep to be running, paused or cancelled. When it resumes, the rest replaces the terms'.
type Steering struct {
	Caller cloud.Caller      `json:"caller"`
	ID     string            `json:"id"`
	Wish   cloud.UpkeepState `json:"wish"`
	StopBy *time.Time        `json:"stop_by,omitempty"`
	Script string            `json:"script,omitempty"`
	Check  string            `json:"check,omitempty"`
	Life   *cloud.Sign       `json:"life,omitempty"`
}

// PlanMoves asks a scheduler to place many servers together.
const PlanMoves Method[Reshuffle, []Hop] = "plan_moves"

// Reshuffle empties hosts in turn, or fills one.
type Reshuffle struct {
	Servers []Placement `json:"servers"`
	// Empty lists the hosts to empty, in order. Each is open again afterwards, unless it is in StayShut.
	Empty    []string `json:"empty,omitempty"`
	StayShut []string `json:"stay_shut,omitempty"`
	// Later lists further hosts that will be emptied, and so are used only if no other has room.
	Later []string `json:"later,omitempty"`
	// Fill is the host that every server goes to, disabled or not.
	Fill string `json:"fill,omitempty"`
}

// Hop is one server's move, or the Refusal of it.
type Hop struct {
	ServerID string `json:"server_id"`
	From     string `json:"from"`
	To       string `json:"to,omitempty"`
	Refusal  string `json:"refusal,omitempty"`
}

// ProbeLife asks an agent whether a guest shows a sign of life.
const ProbeLife Method[LifeQuery, bool] = "probe_life"

// LifeQuery names the sign. Address is for cloud.SignTCP.
type LifeQuery struct {
	GuestQuery
	Kind    cloud.SignKind `json:"kind"`
	Address netip.AddrPort `json:"address,omitzero"`
}
