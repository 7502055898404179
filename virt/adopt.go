package virt

import (
	"context"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Adopter takes over guests that Ferry did not make.
type Adopter interface {
	// ListForeign describes every guest that is not Ferry's, and changes nothing.
	ListForeign(ctx context.Context) ([]Foreign, error)
	// Mark makes a guest Ferry's as it stands, running or not, and returns its hardware, pinned.
	Mark(ctx context.Context, id, copyID string, machine vm.Machine, has AdoptedFiles) (vm.Hardware, error)
	// Unmark takes that back.
	Unmark(ctx context.Context, id string, has AdoptedFiles) error
}

// Foreign is a guest that is not Ferry's.
type Foreign struct {
	vm.Domain
	AdoptedFiles
}

// AdoptedFiles are an adopted guest's files, where they lay.
type AdoptedFiles struct {
	// Base is the lowest file of a root disk that has several. Disks holds each disk's others, from the lowest up.
	Base  File              `json:"base,omitzero"`
	Disks map[string][]File `json:"layers,omitempty"`
	// AuxFiles maps roles to paths, and includes a swap area that Nova made.
	AuxFiles   map[string]string `json:"attachments,omitempty"`
	SwapFormat cloud.DiskFormat  `json:"swap_format,omitempty"`
	Console    string            `json:"console,omitempty"`
	Autostart  bool              `json:"autostart,omitempty"`
}
