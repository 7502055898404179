package wire

import (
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
