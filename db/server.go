package db

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Server is a virtual machine. Only a conductor writes it. The row stays after a delete, for the history.
type Server struct {
	Ordinal     int64 `gorm:"->"`
	ID          string
	Name        string
	Description *string
	ProjectID   string
	UserID      string
	Flavor      cloud.Flavor      `gorm:"serializer:json"`
	Image       cloud.Image       `gorm:"serializer:json"`
	Metadata    map[string]string `gorm:"serializer:json"`
	Tags        []string          `gorm:"serializer:json"`
	DiskConfig  string
	// RequestedZone is what the owner asked for; the zone that the server is in is its host's.
	RequestedZone string
	Host          string
	// Copy names the copy on Host that is the guest.
	Copy      string
	VMState   cloud.VMState
	TaskState cloud.TaskState
	Running   bool
	// Generation counts the operations admitted; OperationID is the one under way, or 0.
	Generation   int64
	OperationID  int64
	Fault        *fault.Error `gorm:"serializer:json"`
	CreatedAt    time.Time
	UpdatedAt    time.Time
	LaunchedAt   *time.Time
	TerminatedAt *time.Time
}

// Status is the server's status in the API.
func (s *Server) Status() string { return cloud.Status(s.VMState, s.TaskState) }

// Move is a resize or a cold migration, from its admission to its confirm or revert.
type Move struct {
	ID       int64
	UUID     string
	ServerID string
	// OperationID moves the server; DecisionID is the latest confirm or revert, or 0.
	OperationID int64
	DecisionID  int64
	UserID      string
	ProjectID   string
	Kind        cloud.MoveKind
	Status      cloud.MoveStatus
	Source      string
	Destination string
	OldCopy     string
	NewCopy     string
	OldFlavor   cloud.Flavor `gorm:"serializer:json"`
	NewFlavor   cloud.Flavor `gorm:"serializer:json"`
	WasRunning  bool
	Figures     MoveFigures `gorm:"serializer:json"`
	CreatedAt   time.Time
	UpdatedAt   time.Time
}

// InPlace reports whether the server stays on its host.
func (m *Move) InPlace() bool { return m.Source == m.Destination }

// MoveFigures is what a move cost.
type MoveFigures struct {
	// BytesSent went from the source to the destination, BytesSentOff of them while the guest was off.
	BytesSent    int64 `json:"bytes_sent"`
	BytesSentOff int64 `json:"bytes_sent_off"`
	// Shutdown is how long the guest took to stop. Off runs from then until it runs on the destination.
	Shutdown time.Duration `json:"shutdown"`
	Off      time.Duration `json:"off"`
	// Forced means that the guest did not stop in time, and its power was cut.
	Forced bool `json:"forced,omitempty"`
	// Problem says why a guest that may have run on the destination is not running there.
	Problem string `json:"problem,omitempty"`
}
