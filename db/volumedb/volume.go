// Package volumedb owns the tables of volumes, their snapshots and their types. Not for import by other programs.
package volumedb

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Stored is what a volume and a snapshot have in common.
type Stored struct {
	Ordinal           int64 `gorm:"->"`
	ID                string
	ProjectID, UserID string
	Name, Description *string
	Metadata          map[string]string `gorm:"serializer:json"`
	SizeGiB           int64             `gorm:"column:size_gib"`
	TypeID            string
	// Zone follows the host of a local one, unless ZoneRequested says that its owner has named it.
	Zone          string
	ZoneRequested bool
	Status        cloud.VolumeStatus
	// Fault says why the latest operation failed.
	Fault    *fault.Error `gorm:"serializer:json"`
	Location `gorm:"embedded"`
	// Next is a copy that the host Next.Host is making, and NextSent means that all of it has been sent there.
	Next     Location `gorm:"embedded;embeddedPrefix:next_"`
	NextSent bool
	// CopyingFrom is the volume or the snapshot that it is still being made from, which cannot change meanwhile.
	CopyingFrom string
	// ImageMetadata describes the image that the data came from, with Cinder's keys.
	ImageMetadata map[string]string `gorm:"serializer:json"`
	Bootable      bool
	// Generation counts the operations admitted. OperationID is the one that holds it, or 0.
	Generation, OperationID int64
	CreatedAt, UpdatedAt    time.Time
}

// Location is where whole data lies. A local volume that lies among its server's files has no Host and no Copy.
type Location struct {
	Backend    cloud.Backend
	Host, Copy string
	// Image is the name in Ceph.
	Image string
}

// Volume is a disk that outlives its server. Its row goes when its data has been deleted.
type Volume struct {
	Stored `gorm:"embedded"`
	// SnapshotID and SourceID name what it was made from, which it does not depend on.
	SnapshotID, SourceID string
	ReadOnly             bool
	Attachment           `gorm:"embedded"`
	// Base is the content of the image that it is made from.
	Base cloud.Base `gorm:"serializer:json"`
	// IsSnapshot is not stored. It marks what Snapshot.AsVolume returns.
	IsSnapshot bool `gorm:"-"`
	// LeftIn is set while a local volume's only data is in the copy of a server that no longer has it.
	LeftIn *LeftIn `gorm:"serializer:json"`
}

// LeftIn names the disk that a forced detach has left on a dead host.
type LeftIn struct {
	Host     string `json:"host"`
	ServerID string `json:"server_id"`
	Copy     string `json:"copy"`
	Disk     string `json:"disk"`
}

// Attachment ties a volume to one server, from the admission of an attach until the end of a detach. It is part of
// the volume's row, so there can never be two.
type Attachment struct {
	ServerID, AttachmentID string
	// Disk is the name of the server's disk, and Device the guest's, such as /dev/vdb.
	Disk, Device        string
	Tag                 string
	DeleteOnTermination bool
	// AttachedAt is nil until the server has the disk.
	AttachedAt *time.Time
}

// Snapshot is a volume's data as it was at one instant. A local one is a file of its own.
type Snapshot struct {
	Stored   `gorm:"embedded"`
	VolumeID string
	// Progress is what a client has reported with os-update_snapshot_status, or "".
	Progress string
}

// TableName keeps the table apart from that of servers' snapshots.
func (Snapshot) TableName() string { return "volume_snapshots" }
