package libvirt

import (
	"cmp"
	"context"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/definition"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

// Define never turns on autostart, because only a conductor may decide which copy runs.
func (h *hypervisor) Define(ctx context.Context, d virt.Definition) (vm.Hardware, error) {
	hardware := d.Machine.Hardware
	host, err := h.probe(ctx)
	if err != nil {
		return hardware, err
	}
	domain, roles, err := h.buildDomain(ctx, host, d)
	if err != nil {
		return hardware, err
	}
	if err := h.loadTPM(d); err != nil {
		return hardware, err
	}
	removeExtras := definition.AddExtras(domain, d.Machine)
	definition.AddHeadroom(domain, d.Limit)
	definition.AddOddMemory(domain, uint64(host.Facts.HypervisorVersion))
	text, err := domain.Marshal()
	if err != nil {
		return hardware, err
	}
	err = h.Change(ctx, d.ID, func(conn *lv.Libvirt, _ lv.Domain) error {
		defined, err := conn.DomainDefineXML(text)
		if err == nil {
			domain, err = readSaved(conn, defined)
		}
		return err
	})
	if err != nil {
		return hardware, err
	}
	if hardware.Adopted == nil {
		definition.RemoveHeadroom(domain)
	}
	removeExtras(domain)
	d.Machine.Hardware = hardware.WithoutCPUFeatures(d.DisabledCPUFeatures)
	return h.pin(ctx, d.Machine, domain, roles)
}

// AdaptToHost edits the saved definition and the pinned XML separately. Pinning the saved definition again
// would take in any change that an operator has made to it.
func (h *hypervisor) AdaptToHost(ctx context.Context, d virt.Definition) (vm.Hardware, error) {
	hardware := d.Machine.Hardware
	var saved *libvirtxml.Domain
	err := h.OnDomain(ctx, d.ID, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		saved, err = readSaved(conn, domain)
		return err
	})
	if err != nil {
		return hardware, err
	}
	if err := h.loadTPM(d); err != nil {
		return hardware, err
	}
	host, err := h.probe(ctx)
	if err != nil {
		return hardware, err
	}
	changed := definition.RemovePartialChains(saved)
	if !h.ceph.Enabled() && len(definition.Images(saved)) > 0 {
		return hardware, errNoCeph
	} else if definition.SetLogin(saved, h.ceph) {
		changed = true
	}
	if hardware.Adopted == nil && definition.RenewHeadroom(saved, d.Limit, uint64(host.Facts.HypervisorVersion)) {
		changed = true
	}
	portsChanged, err := hostinfo.SetVirtualPorts(ctx, saved)
	if err != nil || !changed && !portsChanged && len(d.DisabledCPUFeatures) == 0 {
		return hardware, err
	}
	pinned := &libvirtxml.Domain{}
	if err := pinned.Unmarshal(hardware.Pin()); err != nil {
		return hardware, err
	}
	definition.DisableFeatures(saved.CPU, d.DisabledCPUFeatures)
	definition.DisableFeatures(pinned.CPU, d.DisabledCPUFeatures)
	hardware = hardware.WithoutCPUFeatures(d.DisabledCPUFeatures)
	text, err := saved.Marshal()
	pin, pinErr := pinned.Marshal()
	if err := cmp.Or(err, pinErr); err != nil {
		return d.Machine.Hardware, err
	}
	hardware = hardware.WithPin(pin)
	return hardware, h.Change(ctx, d.ID, func(conn *lv.Libvirt, _ lv.Domain) error {
		_, err := conn.DomainDefineXML(text)
		return err
	})
}
