package libvirt

import (
	"cmp"
	"context"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/virt"
)

// Describe looks afresh at what comes and goes while an agent runs: QEMU, firmware, bridges and libvirt's networks.
func (h *hypervisor) Describe(ctx context.Context, freshness virt.Freshness) (_ virt.Host, err error) {
	var p *hostInfo
	if freshness == virt.Prompt {
		p, err = freshOrCached(ctx, h, "probe", h.reprobe, h.probe)
	} else {
		p, err = h.reprobe(ctx)
	}
	if err != nil {
		return virt.Host{}, err
	}
	host, offers := p.Host, slices.Clone(p.Facts.Offers)
	uefi, loaders := findFirmware(p.descriptors, p.libvirtVersion, false)
	if uefi.Code.Filename != "" {
		offers = append(offers, hosttrait.AnyUEFI)
	}
	if secure, _ := findFirmware(p.descriptors, p.libvirtVersion, true); secure.Code.Filename != "" {
		offers = append(offers, hosttrait.SecureBootFirmware)
	}
	offers = append(offers, p.deviceOffers()...)
	for _, loader := range loaders {
		offers = append(offers, hosttrait.Firmware.Of(loader))
	}
	names, err := bridges(ctx)
	for _, name := range names {
		offers = append(offers, hosttrait.Bridge.Of(name))
	}
	if p.userNetworking {
		offers = append(offers, hosttrait.AnyBridge)
	}
	_ = h.call(ctx, func(conn *lv.Libvirt) error { // a libvirtd may have no network driver
		networks, _, err := conn.ConnectListAllNetworks(1, lv.ConnectListNetworksActive)
		for _, network := range networks {
			offers = append(offers, hosttrait.Network.Of(network.Name))
		}
		return err
	})
	host.Facts.Offers = hosttrait.Set(offers)
	return host, err
}

// deviceOffers lists what flavors and images can ask of this host. libvirt knows whether swtpm and QEMU's display modules are installed.
func (p *hostInfo) deviceOffers() []hosttrait.Trait {
	offers := []hosttrait.Trait{
		hosttrait.OfferTopology, hosttrait.OfferCPUFlags, hosttrait.OfferRNG, hosttrait.OfferWatchdog, hosttrait.OfferDiskLimits,
		hosttrait.Input.Of("usb"), hosttrait.Input.Of("virtio"),
	}
	if !p.userNetworking {
		offers = append(offers, hosttrait.OfferMultiqueue)
		if _, err := process.Find("tc"); err == nil {
			offers = append(offers, hosttrait.OfferNetworkLimits)
		}
	}
	offers = append(offers, hosttrait.Video.All(enumerated(p.devices.Video, "modelType"))...)
	if slices.Contains(enumerated(p.devices.TPM, "backendModel"), "emulator") {
		offers = append(offers, hosttrait.TPM.All(enumerated(p.devices.TPM, "backendVersion"))...)
	}
	return offers
}

func enumerated(device *libvirtxml.DomainCapsDevice, name string) []string {
	for _, enum := range cmp.Or(device, &libvirtxml.DomainCapsDevice{}).Enums {
		if enum.Name == name {
			return enum.Values
		}
	}
	return nil
}
