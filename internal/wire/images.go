package wire

import (
	"cmp"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
)

// SaveImage asks a conductor to make an image of a server's root disk.
const SaveImage Method[ImageRequest, None] = "save_image"

// ImageRequest describes the image to make.
type ImageRequest struct {
	ServerRequest
	ImageID  string            `json:"image_id"`
	Name     string            `json:"name"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// Rotation is set for Nova's createBackup.
	Rotation *Rotation `json:"rotation,omitempty"`
}

// Rotation says how many of a server's backup images of one type are kept, the new one included.
type Rotation struct {
	Type string `json:"type"`
	Keep int    `json:"keep"`
}

// Validate implements Validator.
func (r ImageRequest) Validate() error {
	return cmp.Or(r.ServerRequest.Validate(), cloud.CheckName("name", r.Name), checkMetadata(r.Metadata),
		checkShort("backup_type", cmp.Or(r.Rotation, &Rotation{}).Type))
}

// The tasks that make an image.
const (
	// UploadImage copies a disk into a file with no backing, and uploads that to the image API.
	UploadImage TaskKind[UploadImageArgs, UploadImageResult] = operation.StepUploadImage
	// AbortUpload stops UploadImage, and deletes its file from the host.
	AbortUpload TaskKind[CopyRef, None] = "abort_upload"
)

// UploadImageArgs names a disk of a copy, and the image that is to hold it.
type UploadImageArgs struct {
	CopyRef
	Disk    string `json:"disk"`
	ImageID string `json:"image_id"`
	// Grant lets the agent upload that one image.
	Grant string `json:"grant"`
	// Quiesce fails the task if the guest runs and its filesystems cannot be frozen.
	Quiesce bool `json:"quiesce,omitempty"`
	// Raw asks for a raw image in place of qcow2. It is for volumes.
	Raw bool `json:"raw,omitempty"`
}

// UploadImageResult has the digest of what the agent sent.
type UploadImageResult struct {
	SHA256 string `json:"sha256"`
}
