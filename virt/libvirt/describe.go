package libvirt

import (
	"context"
	"errors"
	"slices"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

// probe returns the cached description of the host, and asks libvirt only if there is none.
func (h *hypervisor) probe(ctx context.Context) (p *hostinfo.Host, err error) {
	h.mu.Lock()
	p = h.host
	h.mu.Unlock()
	if p != nil {
		return p, nil
	}
	p, err = hostinfo.Probe(ctx, h.Client, h.cfg)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.host = p
	return p, nil
}

// reprobe is probe, but first drops a result that is out of date.
func (h *hypervisor) reprobe(ctx context.Context) (*hostinfo.Host, error) {
	p, err := h.probe(ctx)
	if err != nil {
		return nil, err
	}
	var now hostinfo.DomainCapabilities
	err = h.Call(ctx, func(conn *lv.Libvirt) (err error) {
		now, err = hostinfo.ReadDomainCapabilities(conn, p.VirtType)
		return err
	})
	_, answered := errors.AsType[lv.Error](err)
	if err != nil && !answered || now == p.Abilities {
		return p, err
	}
	h.forgetHost()
	return h.probe(ctx)
}

// Describe checks again whatever can change while an agent runs: QEMU, firmware, bridges, OVN and
// libvirt's networks.
func (h *hypervisor) Describe(ctx context.Context, freshness virt.Freshness) (_ virt.Host, err error) {
	var p *hostinfo.Host
	if freshness == virt.AllowCached {
		p, err = freshOrCached(ctx, h, "probe", h.reprobe, h.probe)
	} else {
		p, err = h.reprobe(ctx)
	}
	if err != nil {
		return virt.Host{}, err
	}
	host, offers := p.Host, slices.Clone(p.Facts.Offers)
	uefi, loaders := hostinfo.FindFirmware(p.FirmwareDir, p.LibvirtVersion, false)
	if uefi.Code.Filename != "" {
		offers = append(offers, hosttrait.AnyUEFI)
	}
	if secure, _ := hostinfo.FindFirmware(p.FirmwareDir, p.LibvirtVersion, true); secure.Code.Filename != "" {
		offers = append(offers, hosttrait.SecureBootFirmware)
	}
	offers = append(offers, p.DeviceOffers()...)
	for _, loader := range loaders {
		offers = append(offers, hosttrait.Firmware.Of(loader))
	}
	names, err := hostinfo.Bridges(ctx)
	for _, name := range names {
		offers = append(offers, hosttrait.Bridge.Of(name))
	}
	if p.UserNetworking {
		offers = append(offers, hosttrait.AnyBridge)
	} else {
		offers = append(offers, h.chassis.Offers(ctx)...)
	}
	// The error is ignored, because a libvirtd may have no network driver.
	_ = h.Call(ctx, func(conn *lv.Libvirt) error {
		networks, _, err := conn.ConnectListAllNetworks(1, lv.ConnectListNetworksActive)
		for _, network := range networks {
			offers = append(offers, hosttrait.Network.Of(network.Name))
		}
		return err
	})
	host.Facts.Offers = hosttrait.Set(offers)
	return host, err
}
