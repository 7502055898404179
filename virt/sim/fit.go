package sim

import (
	"context"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt"
)

// Validate accepts all, since a simulated guest has no hardware but its size.
func (*hypervisor) Validate(context.Context, virt.Definition) error { return nil }

// Changes finds none, since only Ferry can change a simulated guest.
func (*hypervisor) Changes(context.Context, virt.Definition) ([]string, error) { return nil, nil }

func (*hypervisor) Refit(_ context.Context, definition virt.Definition) (cloud.Hardware, error) {
	return definition.Machine.Hardware, nil
}
