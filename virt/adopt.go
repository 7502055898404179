package virt

import (
	"context"

	"github.com/ferry/ferry/internal/cloud"
)

// Adopter takes over guests that Ferry did not make.
type Adopter interface {
	// Survey describes every guest that is not Ferry's, and changes nothing.
	Survey(ctx context.Context) ([]Foreign, error)
	// Mark makes a guest Ferry's as it stands, running or not, and returns its hardware, pinned.
	Mark(ctx context.Context, id, copyID string, machine cloud.Machine, has Belongings) (cloud.Hardware, error)
	// Unmark takes that back.
	Unmark(ctx context.Context, id string, has Belongings) error
}

// Foreign is a guest that is not Ferry's.
type Foreign struct {
	cloud.Domain
	Belongings
}

// Belongings are an adopted guest's files, where they lay.
type Belongings struct {
	// Base is the lowest file of a root disk that has several. Disks holds each disk's others, from the lowest up.
	Base  File              `json:"base,omitzero"`
	Disks map[string][]File `json:"layers,omitempty"`
	// Attachments maps roles to paths, and includes a swap area that Nova made.
	Attachments map[string]string `json:"attachments,omitempty"`
	SwapFormat  cloud.DiskFormat  `json:"swap_format,omitempty"`
	Console     string            `json:"console,omitempty"`
	Autostart   bool              `json:"autostart,omitempty"`
}
