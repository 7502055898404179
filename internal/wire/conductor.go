package wire

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
)

// What the API asks of a conductor. A reply means that the operation is stored, not that it is done.
// Repeating a request under the same request id changes nothing.
const (
	CreateServer  Method[NewServer, None]       = "create_server"
	DeleteServer  Method[ServerRequest, None]   = "delete_server"
	StartServer   Method[ServerRequest, None]   = "start_server"
	StopServer    Method[ServerRequest, None]   = "stop_server"
	MoveServer    Method[MoveRequest, None]     = "move_server"
	PlanMove      Method[MoveRequest, MovePlan] = "plan_move"
	ConfirmResize Method[ServerRequest, None]   = "confirm_resize"
	RevertResize  Method[ServerRequest, None]   = "revert_resize"
	CancelMove    Method[CancelRequest, None]   = "cancel_move"
)

// NewServer asks for a server.
type NewServer struct {
	Caller      cloud.Caller      `json:"caller"`
	ID          string            `json:"id"`
	Name        string            `json:"name"`
	Description *string           `json:"description,omitempty"`
	FlavorID    string            `json:"flavor_id"`
	ImageID     string            `json:"image_id"`
	Zone        string            `json:"zone,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Tags        []string          `json:"tags,omitempty"`
	DiskConfig  string            `json:"disk_config"`
}

// ServerRequest names the server to act on.
type ServerRequest struct {
	Caller   cloud.Caller `json:"caller"`
	ServerID string       `json:"server_id"`
}

// MoveRequest asks for a resize to FlavorID, or, without one, for a cold migration.
type MoveRequest struct {
	ServerRequest
	FlavorID string `json:"flavor_id,omitempty"`
	// Host names the destination; without it the scheduler picks one.
	Host       string `json:"host,omitempty"`
	DiskConfig string `json:"disk_config,omitempty"`
	// NoForce undoes the move rather than cut the power of a guest that does not shut down.
	NoForce bool `json:"no_force,omitempty"`
}

// MovePlan is what a move would do. PlanMove stores nothing.
type MovePlan struct {
	Source      string        `json:"source"`
	Destination string        `json:"destination"`
	Bytes       int64         `json:"bytes"`
	Off         time.Duration `json:"off"`
	Explanation Explanation   `json:"explanation"`
}

// CancelRequest names the move to undo.
type CancelRequest struct {
	Caller cloud.Caller `json:"caller"`
	MoveID string       `json:"move_id"`
}

// ReportHost is an agent's heartbeat. The first one registers the host.
const ReportHost Method[HostReport, None] = "report_host"

// HostReport is a host's own account of itself.
type HostReport struct {
	Name string `json:"name"`
	// UUID belongs to the agent's state directory, so two machines cannot share a name unnoticed.
	UUID  string          `json:"uuid"`
	IP    string          `json:"ip"`
	Facts cloud.HostFacts `json:"facts"`
	// Total is what the host offers, and Foreign what guests that are not Ferry's take of it.
	Total         cloud.Resources `json:"total"`
	Foreign       cloud.Resources `json:"foreign"`
	FreeDiskBytes int64           `json:"free_disk_bytes"`
	// Running lists Ferry's servers whose guests run.
	Running []string `json:"running,omitempty"`
}
