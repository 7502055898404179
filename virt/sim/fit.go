package sim

import (
	"context"
	"slices"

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

// SaveTPM has nothing to save, since a simulated guest writes nothing.
func (*hypervisor) SaveTPM(context.Context, virt.Definition) error { return nil }

// offers holds all that a flavor or an image can ask for.
var offers = cloud.TraitSet(slices.Concat(
	[]cloud.Trait{
		cloud.AnyBridge, cloud.AnyUEFI, cloud.SecureBootFirmware, cloud.OfferTopology, cloud.OfferRNG, cloud.OfferWatchdog,
		cloud.OfferDiskLimits, cloud.OfferNetworkLimits, cloud.OfferMultiqueue,
	},
	cloud.MachineTrait.All([]string{"pc", "q35"}), cloud.TPMTrait.All([]string{"1.2", "2.0"}), cloud.InputTrait.All([]string{"usb", "virtio"}),
	cloud.VideoTrait.All([]string{"bochs", "cirrus", "none", "qxl", "virtio"}),
))
