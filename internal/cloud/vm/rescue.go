package vm

import (
	"slices"

	"github.com/ferry/ferry/internal/cloud"
)

// Rescue is the disk from which a rescued guest boots. It is never part of the pinned hardware.
type Rescue struct {
	Base cloud.Base `json:"base"`
	// Bus is "" if the rescue disk takes the root disk's place, and the guest's own disks move up by one. Otherwise it
	// is added on that bus, and they stay where they are.
	Bus   string `json:"bus,omitempty"`
	CDROM bool   `json:"cdrom,omitempty"`
}

// RescueDisk is the name of a rescued guest's boot disk, and the role of its file.
const RescueDisk = "rescue"

// BootsKernel reports whether the host loads the guest's kernel, as it may for an adopted guest.
func (h Hardware) BootsKernel() bool { return slices.Contains(h.AuxFiles, "kernel") }

// HasUEFI is also true for an adopted guest that has UEFI variables.
func (h Hardware) HasUEFI() bool { return h.UEFI || slices.Contains(h.AuxFiles, "nvram") }
