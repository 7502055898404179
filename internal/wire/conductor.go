package wire

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
)

// The API sends these requests to a conductor. A reply means that the operation is stored, not that it is
// done. Repeating a request under the same request id changes nothing.
const (
	CreateServer       Method[NewServer, None]     = "create_server"
	DeleteServer       Method[ServerRequest, None] = "delete_server"
	StartServer        Method[ServerRequest, None] = "start_server"
	StopServer         Method[ServerRequest, None] = "stop_server"
	RebootServer       Method[RebootRequest, None] = "reboot_server"
	RunSimpleOperation Method[SimpleRequest, None] = "pause_server"
	// A live migration has requests of its own, because an older conductor would take it for a cold one.
	MigrateLive       Method[MoveRequest, None]     = "migrate_live"
	PlanLiveMigration Method[MoveRequest, MovePlan] = "plan_live_migration"
	MoveServer        Method[MoveRequest, None]     = "move_server"
	PlanMove          Method[MoveRequest, MovePlan] = "plan_move"
	ConfirmResize     Method[ServerRequest, None]   = "confirm_resize"
	RevertResize      Method[ServerRequest, None]   = "revert_resize"
	CancelMove        Method[CancelRequest, None]   = "cancel_move"
)

// NewServer asks for one server, or for several identical ones.
type NewServer struct {
	Caller cloud.Caller `json:"caller"`
	// ID is the id of the first server.
	ID            string  `json:"id"`
	ReservationID string  `json:"reservation_id"`
	MinCount      int64   `json:"min_count,omitempty"`
	MaxCount      int64   `json:"max_count,omitempty"`
	Name          string  `json:"name"`
	Description   *string `json:"description,omitempty"`
	FlavorID      string  `json:"flavor_id"`
	// Image has been looked up by the API, because only the API has the caller's token for Glance.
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
	// Hostname replaces the one that is made from the name.
	Hostname string `json:"hostname,omitempty"`
	// Volumes are in the order of their devices, so one that the server boots from is the first. Image may then be
	// empty.
	Volumes []BlockDevice `json:"volumes,omitempty"`
	// SecurityGroups are names or ids, for the ports that are made with the server.
	SecurityGroups []string `json:"security_groups,omitempty"`
}

// ServerRequest names the server to act on.
type ServerRequest struct {
	Caller   cloud.Caller `json:"caller"`
	ServerID string       `json:"server_id"`
}

// RebootRequest asks for a shutdown and a start. If Hard is set, the power is cut instead of the shutdown.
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
	// Live migrates or resizes the guest while it runs.
	Live bool `json:"live,omitempty"`
	// GrowFilesystem has the confirm of a live resize grow the guest's filesystem too.
	GrowFilesystem bool `json:"grow_filesystem,omitempty"`
	// NoDiskCopy allows only a destination that shares the server's directory.
	NoDiskCopy bool `json:"no_disk_copy,omitempty"`
}

// Methods returns the requests that start the move, and that plan it.
func (r MoveRequest) Methods() (Method[MoveRequest, None], Method[MoveRequest, MovePlan]) {
	if r.Live {
		return MigrateLive, PlanLiveMigration
	}
	return MoveServer, PlanMove
}

// MovePlan is what a move would do. PlanMove stores nothing.
type MovePlan struct {
	Source      string        `json:"source"`
	Destination string        `json:"destination"`
	Bytes       int64         `json:"bytes"`
	Off         time.Duration `json:"off"`
	Explanation Explanation   `json:"explanation"`
	// Live is set for a live migration, whose Off is 0.
	Live   *MigrationEstimate `json:"live,omitempty"`
	Resize *ResizePlan        `json:"resize,omitempty"`
}

// CancelRequest names the move to undo, or to force.
type CancelRequest struct {
	Caller cloud.Caller `json:"caller"`
	MoveID string       `json:"move_id"`
}

// An agent regularly sends ReportHost, or the smaller Heartbeat if it has nothing new to report. Its first
// ReportHost registers the host.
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
func (h HostHeartbeat) SenderHost() string { return h.Name }

// HostReport is what an agent reports about its host.
type HostReport struct {
	Name string `json:"name"`
	// UUID belongs to the agent's state directory, so two machines cannot share a name unnoticed.
	UUID  string          `json:"uuid"`
	IP    string          `json:"ip"`
	Facts hostfacts.Facts `json:"facts"`
	// Total is the host's capacity. Foreign is the part of it that is used by guests that Ferry does not
	// manage.
	Total         cloud.Resources `json:"total"`
	Foreign       cloud.Resources `json:"foreign"`
	FreeDiskBytes int64           `json:"free_disk_bytes"`
	// Running lists Ferry's servers whose guests run.
	Running []string `json:"running,omitempty"`
}

// SenderHost implements FromHost.
func (r HostReport) SenderHost() string { return r.Name }

// These requests change only a server's record. The change is complete when the conductor answers.
const (
	UpdateServer Method[ServerUpdate, None]              = "update_server"
	EditMetadata Method[MetadataEdit, map[string]string] = "edit_metadata"
	EditTags     Method[TagEdit, TagEditResult]          = "edit_tags"
	LockServer   Method[LockRequest, None]               = "lock_server"
	ResetState   Method[StateReset, None]                = "reset_state"
)

// ServerUpdate changes a server's fields. A nil field is left as it is.
type ServerUpdate struct {
	ServerRequest
	Name       *string `json:"name,omitempty"`
	AccessIPv4 *string `json:"access_ipv4,omitempty"`
	AccessIPv6 *string `json:"access_ipv6,omitempty"`
	DiskConfig *string `json:"disk_config,omitempty"`
	Hostname   *string `json:"hostname,omitempty"`
	// Describe means that Description is to be stored, even if it is nil.
	Describe    bool    `json:"describe,omitempty"`
	Description *string `json:"description,omitempty"`
}

// MetadataEdit sets metadata items or deletes one. With Replace, Set replaces all the present items.
type MetadataEdit struct {
	ServerRequest
	Set     map[string]string `json:"set,omitempty"`
	Replace bool              `json:"replace,omitempty"`
	Delete  string            `json:"delete,omitempty"`
}

// TagEdit adds tags or deletes one. With Replace, Add replaces all the present tags.
type TagEdit struct {
	ServerRequest
	Add     []string `json:"add,omitempty"`
	Replace bool     `json:"replace,omitempty"`
	Delete  string   `json:"delete,omitempty"`
}

// TagEditResult gives a server's tags, and whether there are more than before.
type TagEditResult struct {
	Tags []string `json:"tags"`
	Grew bool     `json:"grew"`
}

// LockRequest locks or unlocks a server.
type LockRequest struct {
	ServerRequest
	Lock   bool    `json:"lock"`
	Reason *string `json:"reason,omitempty"`
}

// StateReset puts a server into the error state, or takes it out again.
type StateReset struct {
	ServerRequest
	Failed bool `json:"failed"`
}
