package virt

import (
	"context"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// DefinitionChecker compares a definition with this host, and with the guest that was defined from it.
type DefinitionChecker interface {
	// Validate fails if the guest could not be defined or started here, as far as that can be told
	// without trying. It changes nothing, and the definition's files need not exist.
	Validate(ctx context.Context, definition Definition) error
	// Changes lists how the running guest, or its saved configuration, differs from the definition. The list is
	// empty if the guest is missing or is defined on another copy.
	Changes(ctx context.Context, definition Definition) ([]string, error)
	// AdaptToHost updates a stopped guest for changes to its host since it was defined, such as a CPU feature
	// that is gone. It changes nothing else, and returns the pinned hardware.
	AdaptToHost(ctx context.Context, definition Definition) (vm.Hardware, error)
}
