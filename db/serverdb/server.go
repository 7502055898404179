// Package serverdb owns the tables of servers, their hardware, disks and ports, their groups, and their
// moves. Not for import by other programs.
package serverdb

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
	Hostname    string
	// ReservationID is shared by the servers of one request, and LaunchIndex counts them from 0.
	ReservationID string
	LaunchIndex   int
	// PublicKey is a copy of the keypair's key, taken when the server was created. UserData is in base64.
	KeyName, PublicKey, UserData string
	AccessIPv4                   string `gorm:"column:access_ipv4"`
	AccessIPv6                   string `gorm:"column:access_ipv6"`
	// LockedBy is "" if the server is not locked.
	LockedBy     cloud.Locker
	LockedReason *string
	// PausedState is Paused or Suspended while the guest is in that state, even if an administrator has reset
	// VMState to ERROR.
	PausedState cloud.VMState `gorm:"column:frozen"`
	// RequestedZone is the zone that the owner asked for. The server's actual zone is that of its host.
	RequestedZone string
	Host          string
	// Copy names the copy on Host that the guest runs from.
	Copy      string
	VMState   cloud.VMState
	TaskState cloud.TaskState
	Running   bool
	// Generation counts the operations admitted in all lanes. OperationID is the one that holds the server, or
	// 0.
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
