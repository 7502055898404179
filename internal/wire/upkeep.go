package wire

import (
	"net/netip"
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
)

// What the API asks of a conductor about whole hosts. StartUpkeep gives the upkeep's id.
const (
	PlanHostOperation   Method[HostOperationRequest, HostOperationPlan] = "plan_upkeep"
	StartHostOperation  Method[HostOperationRequest, string]            = "start_upkeep"
	ChangeHostOperation Method[HostOperationChange, None]               = "steer_upkeep"
)

// HostOperationRequest asks for a drain, a restore or a maintenance.
type HostOperationRequest struct {
	Caller  cloud.Caller   `json:"caller"`
	Options hostop.Options `json:"terms"`
}

// HostOperationPlan is what an upkeep would do. Refusal is why it would not start.
type HostOperationPlan struct {
	Hosts   []string      `json:"hosts"`
	Moves   []PlannedMove `json:"trips"`
	Refusal string        `json:"refusal,omitempty"`
	// Options are the request's, with its scripts pinned.
	Options hostop.Options `json:"terms"`
}

// PlannedMove is a move in the turn of Host, or the Problem that stands in its way.
type PlannedMove struct {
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

// HostOperationChange asks for an upkeep to be running, paused or cancelled. When it resumes, the rest replaces the terms'.
type HostOperationChange struct {
	Caller cloud.Caller      `json:"caller"`
	ID     string            `json:"id"`
	State  hostop.State      `json:"wish"`
	StopBy *time.Time        `json:"stop_by,omitempty"`
	Script string            `json:"script,omitempty"`
	Check  string            `json:"check,omitempty"`
	Life   *hostop.LifeCheck `json:"life,omitempty"`
}

// PlanMoves asks a scheduler to place many servers together.
const PlanMoves Method[BatchPlacement, []Assignment] = "plan_moves"

// BatchPlacement empties hosts in turn, or fills one.
type BatchPlacement struct {
	Servers []Placement `json:"servers"`
	// Empty lists the hosts to empty, in order. Each is open again afterwards, unless it is in StayShut.
	Empty        []string `json:"empty,omitempty"`
	StayDisabled []string `json:"stay_shut,omitempty"`
	// Later lists further hosts that will be emptied, and so are used only if no other has room.
	Later []string `json:"later,omitempty"`
	// Fill is the host that every server goes to, disabled or not.
	Fill string `json:"fill,omitempty"`
}

// Assignment is one server's move, or the Refusal of it.
type Assignment struct {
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
	Kind    hostop.LifeCheckKind `json:"kind"`
	Address netip.AddrPort       `json:"address,omitzero"`
}
