package hostinfo

import (
	"cmp"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/process"
)

// DeviceOffers lists what flavors and images can ask of this host. The domain capabilities show whether swtpm
// and QEMU's display modules are installed.
func (p *Host) DeviceOffers() []hosttrait.Trait {
	offers := []hosttrait.Trait{
		hosttrait.OfferTopology, hosttrait.OfferCPUFlags, hosttrait.OfferRNG,
		hosttrait.OfferWatchdog, hosttrait.OfferDiskLimits,
		hosttrait.Input.Of("usb"), hosttrait.Input.Of("virtio"),
	}
	if !p.UserNetworking {
		offers = append(offers, hosttrait.OfferMultiqueue)
		if _, err := process.Find("tc"); err == nil {
			offers = append(offers, hosttrait.OfferNetworkLimits)
		}
	}
	offers = append(offers, hosttrait.Video.All(enumValues(p.devices.Video, "modelType"))...)
	if slices.Contains(enumValues(p.devices.TPM, "backendModel"), "emulator") {
		offers = append(offers, hosttrait.TPM.All(enumValues(p.devices.TPM, "backendVersion"))...)
	}
	return offers
}

func enumValues(device *libvirtxml.DomainCapsDevice, name string) []string {
	for _, enum := range cmp.Or(device, &libvirtxml.DomainCapsDevice{}).Enums {
		if enum.Name == name {
			return enum.Values
		}
	}
	return nil
}
