package wire

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
)

// The API sends these requests about host operations to a conductor. StartHostOperation returns the new
// operation's id.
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

// HostOperationPlan is what a host operation would do. Refusal says why it would not start.
type HostOperationPlan struct {
	Hosts   []string      `json:"hosts"`
	Moves   []PlannedMove `json:"trips"`
	Refusal string        `json:"refusal,omitempty"`
	// Options are the request's options, with the scripts' digests filled in.
	Options hostop.Options `json:"terms"`
}

// PlannedMove is a move that is planned as part of the task for Host. Problem says what blocks it, if
// anything.
type PlannedMove struct {
	// Kind is "" for a server. Otherwise ServerID is the id of a volume or of its snapshot.
	Kind          hostop.MoveKind `json:"kind,omitempty"`
	Host          string          `json:"host"`
	ServerID      string          `json:"server_id"`
	Name          string          `json:"name"`
	Source        string          `json:"source"`
	Destination   string          `json:"destination,omitempty"`
	Running       bool            `json:"running,omitempty"`
	Live          bool            `json:"live,omitempty"`
	RestartReason string          `json:"restart_reason,omitempty"`
	Problem       string          `json:"problem,omitempty"`
	Bytes         int64           `json:"bytes,omitempty"`
	Off           time.Duration   `json:"off,omitempty"`
	Pause         time.Duration   `json:"pause,omitempty"`
}

// HostOperationChange resumes, pauses or cancels a host operation, according to State. On a resume, the
// optional fields replace the operation's stored options.
type HostOperationChange struct {
	Caller cloud.Caller      `json:"caller"`
	ID     string            `json:"id"`
	State  hostop.State      `json:"wish"`
	StopBy *time.Time        `json:"stop_by,omitempty"`
	Script string            `json:"script,omitempty"`
	Check  string            `json:"check,omitempty"`
	Life   *hostop.LifeCheck `json:"life,omitempty"`
}
