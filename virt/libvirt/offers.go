package libvirt

import (
	"context"
	"slices"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt"
)

// Describe looks afresh at what comes and goes while an agent runs: QEMU, firmware, bridges and libvirt's networks.
func (h *hypervisor) Describe(ctx context.Context, freshness virt.Freshness) (_ virt.Host, err error) {
	var p *probed
	if freshness == virt.Prompt {
		p, err = promptly(ctx, h, "probe", h.probeAfresh, h.probe)
	} else {
		p, err = h.probeAfresh(ctx)
	}
	if err != nil {
		return virt.Host{}, err
	}
	host, offers := p.Host, slices.Clone(p.Facts.Offers)
	uefi, loaders := findFirmware(p.descriptors, p.libvirtVersion)
	if uefi.Code.Filename != "" {
		offers = append(offers, cloud.AnyUEFI)
	}
	for _, loader := range loaders {
		offers = append(offers, cloud.FirmwareTrait.Of(loader))
	}
	names, err := bridges(ctx)
	for _, name := range names {
		offers = append(offers, cloud.BridgeTrait.Of(name))
	}
	if p.userNetworking {
		offers = append(offers, cloud.AnyBridge)
	}
	_ = h.call(ctx, func(conn *lv.Libvirt) error { // a libvirtd may have no network driver
		networks, _, err := conn.ConnectListAllNetworks(1, lv.ConnectListNetworksActive)
		for _, network := range networks {
			offers = append(offers, cloud.NetworkTrait.Of(network.Name))
		}
		return err
	})
	host.Facts.Offers = cloud.TraitSet(offers)
	return host, err
}
