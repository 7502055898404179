package serverdb

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Move is a resize, a migration or an evacuation, from its admission to its end.
type Move struct {
	ID       int64
	UUID     string
	ServerID string
	// OperationID is the operation that moves the server. DecisionID is the latest confirm or revert, or 0.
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
	// HasSlots means that the move has left the queue. It holds its concurrency slots while it is under way.
	HasSlots bool
	// Shared means that both hosts see one instance directory.
	Shared    bool
	Figures   MoveFigures `gorm:"serializer:json"`
	CreatedAt time.Time
	UpdatedAt time.Time
}

// MoveFigures records how much data a move sent, and how long the guest was down.
type MoveFigures struct {
	// BytesSent is all that was sent to the destination. BytesSentOff is the part sent while the guest was off.
	BytesSent    int64 `json:"bytes_sent"`
	BytesSentOff int64 `json:"bytes_sent_off"`
	// Shutdown is how long the guest took to stop. Off is the time from then until it ran on the destination.
	Shutdown time.Duration `json:"shutdown"`
	Off      time.Duration `json:"off"`
	// Pause is how long a live migration stopped the guest, and ThrottlePercent the most that it slowed it by.
	Pause           time.Duration `json:"pause,omitempty"`
	ThrottlePercent int           `json:"throttle_percent,omitempty"`
	// WholeMemory means that the guest was paused while all its memory was sent.
	WholeMemory bool `json:"whole_memory,omitempty"`
	// InDoubt means that a live migration keeps the guest paused until the destination says whether it has it.
	InDoubt bool `json:"in_doubt,omitempty"`
	// Restarted means that a live migration lost the guest's memory, so that it was booted from its disks.
	Restarted bool `json:"restarted,omitempty"`
	// Forced means that the guest did not stop in time, and its power was cut. For a live migration it means
	// that the guest was paused early, on request.
	Forced bool `json:"forced,omitempty"`
	// Problem says why a guest that may have run on the destination is not running there.
	Problem string         `json:"problem,omitempty"`
	Resize  ResizeFigures  `json:"resize,omitzero"`
	Standby StandbyFigures `json:"standby,omitzero"`
	// KeptWrites means that a revert took the guest's writes back to the old host, for which it sent BytesReturned.
	KeptWrites    bool  `json:"kept_writes,omitempty"`
	BytesReturned int64 `json:"bytes_returned,omitempty"`
	// Recovery is set for an evacuation from a standby.
	Recovery *Recovery `json:"recovery,omitempty"`
	// FromCeph marks the evacuation of a server whose disks all lie in Ceph.
	FromCeph bool `json:"from_ceph,omitempty"`
}

// ResizeFigures records whether a resize was live, and what the guest made of it.
type ResizeFigures struct {
	Live bool `json:"live,omitempty"`
	// WhyCold is set if the server's metadata asked for a live resize in vain.
	WhyCold        string `json:"why_cold,omitempty"`
	GrowFilesystem bool   `json:"grow_filesystem,omitempty"`
	// Has is the guest's size after the latest change. Online and Problem are as in wire.HotPlugResult.
	Has       vm.Compute `json:"has,omitzero"`
	Online    bool       `json:"online,omitempty"`
	Problem   string     `json:"problem,omitempty"`
	Restarted bool       `json:"restarted,omitempty"`
}

// IsLiveResize reports whether the move is a resize of a guest that keeps running. Once that has arrived, the
// server has only one copy.
func (m Move) IsLiveResize() bool { return m.Figures.Resize.Live }

// SendsMemory reports whether the move may be sending a running guest to another host now.
func (m Move) SendsMemory() bool {
	return m.Status == cloud.LiveRunning || m.IsLiveResize() && m.Status == cloud.Migrating
}
