package wire

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
)

// MakeBackup writes a backup of a copy to the store, which a conductor must have checked first. It runs in a
// background lane, and yields to a start or a stop.
const MakeBackup TaskKind[BackupArgs, BackupResult] = "make_backup"

// BackupArgs asks for a backup.
type BackupArgs struct {
	CopyRef
	// ID is a UUID. If the store has that backup already, the task returns its result.
	ID string `json:"id"`
	// Parent is the server's latest backup, or "". It only saves work: a parent that is gone or does not fit is
	// left out.
	Parent      string            `json:"parent,omitempty"`
	Description BackupDescription `json:"description"`
}

// BackupDescription is what a cloud that has only the store needs to list a backup and to restore it. It is
// stored, so its field tags never change.
type BackupDescription struct {
	Name     string `json:"name,omitempty"`
	Schedule string `json:"schedule,omitempty"`

	ServerID    string `json:"server_id"`
	ServerName  string `json:"server_name"`
	ProjectID   string `json:"project_id"`
	ProjectName string `json:"project_name,omitempty"`
	UserID      string `json:"user_id"`

	Flavor cloud.Flavor `json:"flavor"`
	// Image should have all its properties, since a new cloud cannot look up its PropertySet.
	Image     cloud.Image       `json:"image"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	Tags      []string          `json:"tags,omitempty"`
	KeyName   string            `json:"key_name,omitempty"`
	PublicKey string            `json:"public_key,omitempty"`
	// UserData is in base64.
	UserData string `json:"user_data,omitempty"`
	// Volumes lists those of the server, of any type. The backup holds the local ones.
	Volumes []BackupVolume `json:"volumes,omitempty"`
}

// BackupVolume is all that is needed to make a volume again when the original is gone.
type BackupVolume struct {
	ID            string            `json:"id"`
	Name          *string           `json:"name,omitempty"`
	Description   *string           `json:"description,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
	SizeGiB       int64             `json:"size_gib"`
	Backend       cloud.Backend     `json:"backend"`
	TypeID        string            `json:"type_id"`
	Bootable      bool              `json:"bootable,omitempty"`
	ImageMetadata map[string]string `json:"image_metadata,omitempty"`
	// Disk is the name of the server's disk, and Device the guest's.
	Disk                string `json:"disk"`
	Device              string `json:"device"`
	Tag                 string `json:"tag,omitempty"`
	DeleteOnTermination bool   `json:"delete_on_termination,omitempty"`
}

// BackupResult says how a backup was made. It is stored too.
type BackupResult struct {
	// At is the instant of the disks, by the host's clock.
	At time.Time `json:"at"`
	// Frozen means that the guest agent had frozen the filesystems.
	Frozen bool `json:"frozen"`
	// BytesRead counts what was read from the disks. BytesStored counts what was added to the store, with the base
	// if the store lacked it, but without the manifest.
	BytesRead   int64 `json:"bytes_read"`
	BytesStored int64 `json:"bytes_stored"`
	// DataBytes is what the backup would take alone, without its base.
	DataBytes int64 `json:"data_bytes"`
	// Incremental means that only what had changed since the parent was read. If not, WhyFull gives the reason.
	Incremental bool   `json:"incremental"`
	WhyFull     string `json:"why_full,omitempty"`
}
