package cloud

import (
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/fault"
)

// DiskFormat is how a file holds a disk. It is stored and passed, never probed.
type DiskFormat string

// The formats that a base image may have.
const (
	Raw   DiskFormat = "raw"
	Qcow2 DiskFormat = "qcow2"
)

// AMI is Glance's name for a raw disk that came from EC2. Only the catalogue keeps that name.
const AMI DiskFormat = "ami"

// Base identifies the content under a server's overlay.
type Base struct {
	SHA256      string     `json:"sha256"`
	Format      DiskFormat `json:"format"`
	Size        int64      `json:"size"`
	VirtualSize int64      `json:"virtual_size"`
}

// Image is a server's copy of the image that it was built from, which outlives the catalogue's.
type Image struct {
	ID         string `json:"id"`
	Base       Base   `json:"base"`
	MinRAMMiB  int64  `json:"min_ram_mib,omitempty"`
	MinDiskGiB int64  `json:"min_disk_gib,omitempty"`
	// Properties are complete only in a request. A stored server keeps just the shutdown timeout here, and
	// refers to the full set by its digest in PropertySet.
	Properties  map[string]string `json:"properties,omitempty"`
	PropertySet string            `json:"property_set,omitempty"`
}

// CheckFits refuses a flavor that is too small for the image.
func (i Image) CheckFits(flavor Flavor) error {
	root := flavor.RootBytes(i.Base)
	switch {
	case flavor.RAMMiB < i.MinRAMMiB:
		return fault.New(fault.Invalid, "Flavor %s has %d MiB of RAM, and the image needs at least %d.",
			flavor.Name, flavor.RAMMiB, i.MinRAMMiB)
	case flavor.RootOnVolume:
	case root < i.MinDiskGiB*GiB:
		return fault.New(fault.Invalid, "Flavor %s has a disk of %d GiB, and the image needs at least %d.",
			flavor.Name, flavor.RootGiB, i.MinDiskGiB)
	case root < i.Base.VirtualSize:
		return fault.New(fault.Invalid, "Flavor %s has a disk of %d bytes, and the image holds %d.",
			flavor.Name, root, i.Base.VirtualSize)
	}
	return nil
}

// ShutdownTimeout is how long the image's guests get to shut down: its os_shutdown_timeout, or else fallback.
func (i Image) ShutdownTimeout(fallback time.Duration) time.Duration {
	seconds, err := strconv.ParseUint(strings.TrimSpace(i.Properties[ShutdownTimeoutProperty]), 10, 31)
	if err != nil {
		return fallback
	}
	return time.Duration(seconds) * time.Second
}

// ShutdownTimeoutProperty is the image property that sets the shutdown timeout, in whole seconds.
const ShutdownTimeoutProperty = "os_shutdown_timeout"
