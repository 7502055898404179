package virt

import (
	"context"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// DefinitionChecker holds a definition against this host, and against the guest that was defined from it.
type DefinitionChecker interface {
	// Validate fails if the guest could not be defined or started here, as far as that can be told
	// without trying. It changes nothing, and the definition's files need not exist.
	Validate(ctx context.Context, definition Definition) error
	// Changes says how the guest differs from its definition, running or as saved. A guest that is
	// missing, or is on another copy, has none.
	Changes(ctx context.Context, definition Definition) ([]string, error)
	// AdaptToHost suits a stopped guest to what its host has become since it was defined, and leaves the rest
	// of it as it is. It returns the hardware, pinned.
	AdaptToHost(ctx context.Context, definition Definition) (vm.Hardware, error)
}
