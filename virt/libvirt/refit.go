package libvirt

import (
	"cmp"
	"context"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt"
)

// AdaptToHost edits the saved definition and the pinned one alike, so that the pin takes on no change of somebody else's.
func (h *hypervisor) AdaptToHost(ctx context.Context, d virt.Definition) (vm.Hardware, error) {
	hardware := d.Machine.Hardware
	var saved *libvirtxml.Domain
	err := h.onDomain(ctx, d.ID, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		saved, err = readSaved(conn, domain)
		return err
	})
	if err := cmp.Or(err, h.loadTPM(d)); err != nil {
		return hardware, err
	}
	forgot := removePartialChains(saved)
	replugged, err := setVirtualPorts(ctx, saved)
	if err != nil || !forgot && !replugged && len(d.Withdrawn) == 0 {
		return hardware, err
	}
	pinned := &libvirtxml.Domain{}
	if err := pinned.Unmarshal(hardware.Pin()); err != nil {
		return hardware, err
	}
	disableFeatures(saved.CPU, d.Withdrawn)
	disableFeatures(pinned.CPU, d.Withdrawn)
	hardware = hardware.WithoutCPUFeatures(d.Withdrawn)
	text, err := saved.Marshal()
	pin, pinErr := pinned.Marshal()
	if err := cmp.Or(err, pinErr); err != nil {
		return d.Machine.Hardware, err
	}
	hardware = hardware.WithPin(pin)
	return hardware, h.change(ctx, d.ID, func(conn *lv.Libvirt, _ lv.Domain) error {
		_, err := conn.DomainDefineXML(text)
		return err
	})
}

// removePartialChains makes libvirt read a disk's layers from their headers. A freeze leaves only the upper ones
// in the saved definition. AppArmor's helper takes that list as whole, so the guest would be denied its base.
func removePartialChains(domain *libvirtxml.Domain) (forgot bool) {
	for i, disk := range domain.Devices.Disks {
		lowest := disk.BackingStore
		for lowest != nil && lowest.BackingStore != nil {
			lowest = lowest.BackingStore
		}
		// A whole list ends with an empty element.
		if lowest != nil && domainxml.PathOf(lowest.Source) != "" {
			domain.Devices.Disks[i].BackingStore, forgot = nil, true
		}
	}
	return forgot
}

// disableFeatures keeps a named model, less these features. The host's own processor has none of them anyway.
func disableFeatures(cpu *libvirtxml.DomainCPU, names []string) {
	if cpu == nil || cpu.Model == nil || cmp.Or(cpu.Mode, "custom") != "custom" || len(names) == 0 {
		return
	}
	setFeatures(cpu, names, "disable")
}

func setFeatures(cpu *libvirtxml.DomainCPU, names []string, policy string) {
	cpu.Features = slices.DeleteFunc(slices.Clone(cpu.Features), func(f libvirtxml.DomainCPUFeature) bool { return slices.Contains(names, f.Name) })
	for _, name := range names {
		cpu.Features = append(cpu.Features, libvirtxml.DomainCPUFeature{Policy: policy, Name: name})
	}
}
