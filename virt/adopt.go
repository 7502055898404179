package virt

import (
	"context"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Adopter takes over guests that Ferry did not create.
type Adopter interface {
	// ListForeign describes every guest that is not Ferry's, and changes nothing.
	ListForeign(ctx context.Context) ([]Foreign, error)
	// Mark records a guest as Ferry's without restarting it, whether it runs or not. It returns the guest's
	// pinned hardware.
	Mark(ctx context.Context, id, copyID string, machine vm.Machine, files AdoptedFiles) (vm.Hardware, error)
	// Unmark undoes Mark.
	Unmark(ctx context.Context, id string, files AdoptedFiles) error
}

// Foreign is a guest that is not Ferry's.
type Foreign struct {
	vm.Domain
	AdoptedFiles
}

// AdoptedFiles are an adopted guest's files, at the paths that they had before the adoption.
type AdoptedFiles struct {
	// Base is the lowest file of the root disk, if that disk has more than one. Disks lists each disk's other
	// files, from the lowest up.
	Base  File              `json:"base,omitzero"`
	Disks map[string][]File `json:"layers,omitempty"`
	// AuxFiles maps roles to paths, and includes a swap area that Nova made.
	AuxFiles   map[string]string `json:"attachments,omitempty"`
	SwapFormat cloud.DiskFormat  `json:"swap_format,omitempty"`
	Console    string            `json:"console,omitempty"`
	Autostart  bool              `json:"autostart,omitempty"`
}
