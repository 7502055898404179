package wire

import (
	"cmp"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// These requests go to a conductor.
const (
	ShelveServer   Method[ServerRequest, None]   = "shelve_server"
	OffloadServer  Method[ServerRequest, None]   = "offload_server"
	UnshelveServer Method[UnshelveRequest, None] = "unshelve_server"
)

// UnshelveRequest may say where an offloaded server goes.
type UnshelveRequest struct {
	ServerRequest
	// Zone, if set, becomes the zone that the server's owner has asked for. An empty one allows any.
	Zone *string `json:"zone,omitempty"`
	Host string  `json:"host,omitempty"`
}

// Validate implements Validator.
func (r UnshelveRequest) Validate() error {
	return cmp.Or(r.ServerRequest.Validate(), checkShortIfSet("availability_zone", r.Zone), checkShort("host", r.Host))
}

// The tasks of a shelve and an unshelve, besides UploadImage and Restore.
const (
	// Shelve is SetAside for a guest whose disks are to be kept. It lets a paused or suspended guest shut down cleanly.
	Shelve TaskKind[PowerOffArgs, FirmwareFiles] = operation.StepShelve
	// PrepUnshelve makes a new copy whole from a shelf.
	PrepUnshelve TaskKind[PrepUnshelveArgs, None] = operation.StepPrepUnshelve
)

// FirmwareFiles has a guest's UEFI variables and the state of its TPM, by role and compressed with gzip.
type FirmwareFiles map[string][]byte

// maxFirmwareBytes is far above the 10 KiB or so that the files take.
const maxFirmwareBytes = 256 << 10

// Check refuses files that are too large to be stored.
func (f FirmwareFiles) Check() error {
	var size int
	for role, content := range f {
		size += len(role) + len(content)
	}
	if size > maxFirmwareBytes {
		return fault.New(fault.Refused,
			"the UEFI variables and the TPM's state take %d KiB compressed, and a shelf keeps at most %d",
			size>>10, maxFirmwareBytes>>10)
	}
	return nil
}

// PrepUnshelveArgs describes the new copy, and what to fill it with. A disk that is not listed is left as it is made.
type PrepUnshelveArgs struct {
	NewCopy
	Disks map[string]ShelvedDisk `json:"disks"`
	Files FirmwareFiles          `json:"files,omitempty"`
}

// ShelvedDisk is the image of one whole disk.
type ShelvedDisk struct {
	File     cloud.Base `json:"file"`
	Download *Download  `json:"download"`
}
