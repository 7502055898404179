package wire

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
)

// What the API asks of a conductor. A reply means that the operation is stored, not that it is done.
// Repeating a request under the same request id changes nothing.
const (
	CreateServer       Method[NewServer, None]       = "create_server"
	DeleteServer       Method[ServerRequest, None]   = "delete_server"
	StartServer        Method[ServerRequest, None]   = "start_server"
	StopServer         Method[ServerRequest, None]   = "stop_server"
	RebootServer       Method[RebootRequest, None]   = "reboot_server"
	RunSimpleOperation Method[SimpleRequest, None]   = "pause_server"
	MoveServer         Method[MoveRequest, None]     = "move_server"
	PlanMove           Method[MoveRequest, MovePlan] = "plan_move"
	ConfirmResize      Method[ServerRequest, None]   = "confirm_resize"
	RevertResize       Method[ServerRequest, None]   = "revert_resize"
	CancelMove         Method[CancelRequest, None]   = "cancel_move"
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

// SimpleRequest asks for one of operation.SimpleOperations.
type SimpleRequest struct {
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

// An agent's heartbeat is a ReportHost, of which the first registers the host, or a Heartbeat if it has nothing new to say.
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

// Changes to a server's record alone. They are done when the conductor answers.
const (
	UpdateServer Method[ServerUpdate, None]              = "update_server"
	EditMetadata Method[MetadataEdit, map[string]string] = "edit_metadata"
	EditTags     Method[TagEdit, TagsEdited]             = "edit_tags"
	LockServer   Method[LockRequest, None]               = "lock_server"
	ResetState   Method[StateReset, None]                = "reset_state"
)

// ServerUpdate leaves what is nil as it is.
type ServerUpdate struct {
	ServerRequest
	Name       *string `json:"name,omitempty"`
	AccessIPv4 *string `json:"access_ipv4,omitempty"`
	AccessIPv6 *string `json:"access_ipv6,omitempty"`
	DiskConfig *string `json:"disk_config,omitempty"`
	// Describe sets the description, even to nil.
	Describe    bool    `json:"describe,omitempty"`
	Description *string `json:"description,omitempty"`
}

// MetadataEdit sets items, over the present ones or in their place, or deletes one.
type MetadataEdit struct {
	ServerRequest
	Set     map[string]string `json:"set,omitempty"`
	Replace bool              `json:"replace,omitempty"`
	Delete  string            `json:"delete,omitempty"`
}

// TagEdit adds tags, to the present ones or in their place, or deletes one.
type TagEdit struct {
	ServerRequest
	Add     []string `json:"add,omitempty"`
	Replace bool     `json:"replace,omitempty"`
	Delete  string   `json:"delete,omitempty"`
}

// TagsEdited gives a server's tags, and whether there are more than before.
type TagsEdited struct {
	Tags []string `json:"tags"`
	Grew bool     `json:"grew"`
}

// LockRequest locks or unlocks a server.
type LockRequest struct {
	ServerRequest
	Lock   bool    `json:"lock"`
	Reason *string `json:"reason,omitempty"`
}

// StateReset marks a server as failed, or takes that mark off.
type StateReset struct {
	ServerRequest
	Failed bool `json:"failed"`
}
