package wire

import "github.com/ferry/ferry/internal/cloud"

// The requests to a conductor about volumes and their snapshots. Each returns once its operation is admitted.
const (
	AddVolume            Method[NewVolume, None]           = "add_volume"
	RemoveVolume         Method[RemoveVolumeRequest, None] = "remove_volume"
	ExtendVolume         Method[ExtendRequest, None]       = "extend_volume"
	RetypeVolume         Method[RetypeRequest, None]       = "retype_volume"
	MoveVolume           Method[MoveVolumeRequest, None]   = "move_volume"
	SaveVolumeImage      Method[VolumeImageRequest, None]  = "save_volume_image"
	AddAttachment        Method[AttachRequest, None]       = "add_attachment"
	RemoveAttachment     Method[DetachRequest, None]       = "remove_attachment"
	AddVolumeSnapshot    Method[NewVolumeSnapshot, None]   = "add_volume_snapshot"
	RemoveVolumeSnapshot Method[RemoveVolumeRequest, None] = "remove_volume_snapshot"
)

// VolumeRequest names a volume, or a snapshot of one. For a new one the API chooses the id.
type VolumeRequest struct {
	Caller cloud.Caller `json:"caller"`
	ID     string       `json:"id"`
}

// NewVolume describes a volume, with at most one source. A field left empty follows from the source or a default.
type NewVolume struct {
	VolumeRequest
	Name        *string           `json:"name,omitempty"`
	Description *string           `json:"description,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	SizeGiB     int64             `json:"size_gib,omitempty"`
	// Type is the name or the id of a volume type.
	Type string `json:"type,omitempty"`
	Zone string `json:"zone,omitempty"`
	// Image has been looked up by the API, as for a server.
	Image      cloud.Image `json:"image,omitzero"`
	SnapshotID string      `json:"snapshot_id,omitempty"`
	SourceID   string      `json:"source_id,omitempty"`
	// Near names a server on whose host a local volume is to be made.
	Near string `json:"near,omitempty"`
}

// RemoveVolumeRequest asks for a deletion. Cascade takes a volume's snapshots along. Force disregards the status,
// but never an attachment.
type RemoveVolumeRequest struct {
	VolumeRequest
	Cascade bool `json:"cascade,omitempty"`
	Force   bool `json:"force,omitempty"`
}

// ExtendRequest asks for a larger size. Attached allows a volume that a server has.
type ExtendRequest struct {
	VolumeRequest
	SizeGiB  int64 `json:"size_gib"`
	Attached bool  `json:"attached,omitempty"`
}

// RetypeRequest asks for another type. MayMove allows one with another backend.
type RetypeRequest struct {
	VolumeRequest
	Type    string `json:"type"`
	MayMove bool   `json:"may_move,omitempty"`
}

// MoveVolumeRequest asks for a detached local volume to go to Host, or to any other host.
type MoveVolumeRequest struct {
	VolumeRequest
	Host string `json:"host,omitempty"`
}

// VolumeImageRequest describes an image to make of a volume. Force allows a volume that a server has.
type VolumeImageRequest struct {
	VolumeRequest
	ImageID string           `json:"image_id"`
	Name    string           `json:"name"`
	Format  cloud.DiskFormat `json:"format"`
	Force   bool             `json:"force,omitempty"`
}

// AttachRequest asks for a volume to be attached. Its device is stored by the time that the request returns.
type AttachRequest struct {
	ServerRequest
	VolumeID string `json:"volume_id"`
	// Device is the name that the caller wants, such as /dev/vdb, or "".
	Device              string `json:"device,omitempty"`
	Tag                 string `json:"tag,omitempty"`
	DeleteOnTermination bool   `json:"delete_on_termination,omitempty"`
}

// DetachRequest asks for a volume to be detached. Force is an administrator's way out when its host is dead.
type DetachRequest struct {
	ServerRequest
	VolumeID string `json:"volume_id"`
	Force    bool   `json:"force,omitempty"`
}

// NewVolumeSnapshot describes a snapshot. Force allows a volume that a server has.
type NewVolumeSnapshot struct {
	VolumeRequest
	VolumeID    string            `json:"volume_id"`
	Name        *string           `json:"name,omitempty"`
	Description *string           `json:"description,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Force       bool              `json:"force,omitempty"`
}
