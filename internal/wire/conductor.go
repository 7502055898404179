package wire

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
)

// What the API asks of a conductor. A reply means that the operation is stored, not that it is done.
// Repeating a request under the same request id changes nothing.
const (
	CreateServer  Method[NewServer, None]       = "create_server"
	DeleteServer  Method[ServerRequest, None]   = "delete_server"
	StartServer   Method[ServerRequest, None]   = "start_server"
	StopServer    Method[ServerRequest, None]   = "stop_server"
	RebootServer  Method[RebootRequest, None]   = "reboot_server"
	PauseServer   Method[PauseRequest, None]    = "pause_server"
	MoveServer    Method[MoveRequest, None]     = "move_server"
	PlanMove      Method[MoveRequest, MovePlan] = "plan_move"
	ConfirmResize Method[ServerRequest, None]   = "confirm_resize"
	RevertResize  Method[ServerRequest, None]   = "revert_resize"
	CancelMove    Method[CancelRequest, None]   = "cancel_move"
)

// NewServer asks for one server, or for several alike.
type NewServer struct {
	Caller cloud.Caller `json:"caller"`
	// ID is the first server's.
	ID            string  `json:"id"`
	ReservationID string  `json:"reservation_id"`
	MinCount      int64   `json:"min_count,omitempty"`
	MaxCount      int64   `json:"max_count,omitempty"`
	Name          string  `json:"name"`
	Description   *string `json:"description,omitempty"`
	FlavorID      string  `json:"flavor_id"`
	// Image has been looked up by the API, which alone holds the token that Glance wants.
	Image      cloud.Image            `json:"image"`
	Placement  cloud.PlacementOptions `json:"wishes"`
	Ports      []cloud.PortRequest    `json:"ports,omitempty"`
	Metadata   map[string]string      `json:"metadata,omitempty"`
	Tags       []string               `json:"tags,omitempty"`
	DiskConfig string                 `json:"disk_config"`
	AccessIPv4 string                 `json:"access_ipv4,omitempty"`
	AccessIPv6 string                 `json:"access_ipv6,omitempty"`
	KeyName    string                 `json:"key_name,omitempty"`
	UserData   string                 `json:"user_data,omitempty"`
	AdminPass  string                 `json:"admin_pass,omitempty"`
}

// ServerRequest names the server to act on.
type ServerRequest struct {
	Caller   cloud.Caller `json:"caller"`
	ServerID string       `json:"server_id"`
}

// RebootRequest asks for a shutdown and a start; if Hard, for a cut of the power and a start.
type RebootRequest struct {
	ServerRequest
	Hard bool `json:"hard,omitempty"`
}

// PauseRequest asks for a pause, an unpause, a suspend or a resume.
type PauseRequest struct {
	ServerRequest
	Action cloud.Action `json:"action"`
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

// An agent's heartbeat is a ReportHost, of which the first registers the host, or a Pulse if it has nothing new to say.
const (
	ReportHost Method[HostReport, None]    = "report_host"
	Heartbeat  Method[HostHeartbeat, None] = "pulse"
)

// HostHeartbeat names a host as its HostReport does.
type HostHeartbeat struct {
	Name string `json:"name"`
	UUID string `json:"uuid"`
}

// SenderHost implements FromHost.
func (p HostHeartbeat) SenderHost() string { return p.Name }

// HostReport is a host's own account of itself.
type HostReport struct {
	Name string `json:"name"`
	// UUID belongs to the agent's state directory, so two machines cannot share a name unnoticed.
	UUID  string          `json:"uuid"`
	IP    string          `json:"ip"`
	Facts hostfacts.Facts `json:"facts"`
	// Total is what the host offers, and Foreign what guests that are not Ferry's take of it.
	Total         cloud.Resources `json:"total"`
	Foreign       cloud.Resources `json:"foreign"`
	FreeDiskBytes int64           `json:"free_disk_bytes"`
	// Running lists Ferry's servers whose guests run.
	Running []string `json:"running,omitempty"`
}

// SenderHost implements FromHost.
func (r HostReport) SenderHost() string { return r.Name }
