package wire

import "github.com/ferry/ferry/internal/cloud"

// BlockDevice is a volume that a new server is to have: the existing one that VolumeID names, or else a new one.
type BlockDevice struct {
	// Boot makes it the root disk.
	Boot     bool   `json:"boot,omitempty"`
	VolumeID string `json:"volume_id,omitempty"`
	// A new volume is made from an image, which the API has looked up, or from a snapshot, or is empty.
	Image      cloud.Image `json:"image,omitzero"`
	SnapshotID string      `json:"snapshot_id,omitempty"`
	SizeGiB    int64       `json:"size_gib,omitempty"`
	Type       string      `json:"type,omitempty"`
	// Device, such as /dev/vdb, and Bus are what the caller wants, or "".
	Device              string `json:"device,omitempty"`
	Bus                 string `json:"bus,omitempty"`
	Tag                 string `json:"tag,omitempty"`
	DeleteOnTermination bool   `json:"delete_on_termination,omitempty"`
}

// BootDevice returns the volume that the server is to boot from, or nil.
func (s NewServer) BootDevice() *BlockDevice {
	if len(s.Volumes) == 0 || !s.Volumes[0].Boot {
		return nil
	}
	return &s.Volumes[0]
}
