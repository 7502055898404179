package sim

import (
	"context"
	"slices"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
)

// Validate accepts every definition, since a simulated guest has no hardware but its size.
func (*hypervisor) Validate(context.Context, virt.Definition) error { return nil }

// Changes finds none, since only Ferry can change a simulated guest.
func (*hypervisor) Changes(context.Context, virt.Definition) ([]string, error) { return nil, nil }

func (h *hypervisor) AdaptToHost(_ context.Context, definition virt.Definition) (vm.Hardware, error) {
	return definition.Machine.Hardware, h.change(definition.ID, func(d *domain) error {
		d.Definition.Limit = definition.Limit
		return nil
	})
}

// SaveTPM has nothing to save, since a simulated guest writes nothing.
func (*hypervisor) SaveTPM(context.Context, virt.Definition) error { return nil }

// offers holds all that a flavor or an image can ask for.
var offers = hosttrait.Set(slices.Concat(
	[]hosttrait.Trait{
		hosttrait.AnyBridge, hosttrait.OfferOVN, hosttrait.AnyProvider, hosttrait.AnyUEFI, hosttrait.SecureBootFirmware,
		hosttrait.OfferTopology, hosttrait.OfferRNG, hosttrait.OfferWatchdog,
		hosttrait.OfferDiskLimits, hosttrait.OfferNetworkLimits, hosttrait.OfferMultiqueue,
	},
	hosttrait.MachineType.All([]string{"pc", "q35"}),
	hosttrait.TPM.All([]string{"1.2", "2.0"}), hosttrait.Input.All([]string{"usb", "virtio"}),
	hosttrait.Video.All([]string{"bochs", "cirrus", "none", "qxl", "virtio"}),
))
