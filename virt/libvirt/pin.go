package libvirt

import (
	"cmp"
	"context"
	"slices"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/libvirt/definition"
	"github.com/ferry/ferry/virt/libvirt/hostinfo"
)

// readSaved returns the definition that a domain's next start would use, passwords included.
func readSaved(conn *lv.Libvirt, domain lv.Domain) (*libvirtxml.Domain, error) {
	saved, err := readXML(conn, domain, lv.DomainXMLInactive|lv.DomainXMLSecure)
	// libvirt names the NVRAM file either in a source element or as text. Callers read only the text.
	if err == nil && saved.OS.NVRam != nil && domainxml.PathOf(saved.OS.NVRam.Source) != "" {
		saved.OS.NVRam.NVRam, saved.OS.NVRam.Source = domainxml.PathOf(saved.OS.NVRam.Source), nil
	}
	return saved, err
}

// pin turns a domain into pinned hardware, which is XML that any host can define. roles maps the path of each
// of its files to a role. pin modifies domain.
func (h *hypervisor) pin(
	ctx context.Context, machine vm.Machine, domain *libvirtxml.Domain, roles map[string]string,
) (vm.Hardware, error) {
	hardware := machine.Hardware
	host, err := h.probe(ctx)
	if err != nil {
		return hardware, err
	}
	hardware.AuxFiles = nil
	for _, path := range definition.FilePaths(domain) {
		role := roles[*path]
		*path = domainxml.Placeholder + role
		if layers.IsTransferred(role) {
			hardware.AuxFiles = append(hardware.AuxFiles, role)
		}
	}
	if hardware.TPM != (vm.TPM{}) {
		hardware.AuxFiles = append(hardware.AuxFiles, layers.TPM)
	}
	if hardware.SecureBoot == vm.SecureBootOptional {
		hardware.SecureBoot = map[bool]string{true: vm.SecureBootRequired}[domain.OS.Loader.Secure == "yes"]
	}
	// host-model would mean a different processor on another host.
	if domain.CPU != nil && domain.CPU.Mode == "host-model" {
		domain.CPU = host.ExpandHostModel(domain.CPU)
	}
	// A guest's needs are fixed on its first host, from the hardware that it got there.
	if hardware.Pin() == "" {
		hardware.Needs, err = h.needsOf(ctx, domain)
		if err != nil {
			return hardware, err
		}
		if slices.ContainsFunc(hardware.NICs, vm.NIC.UnderOVN) { // Such a port has needs of its own.
			hardware.Needs = slices.DeleteFunc(hardware.Needs, func(need hosttrait.Trait) bool {
				return need == hosttrait.Bridge.Of(domainxml.IntegrationBridge)
			})
		}
		hardware.Needs = hosttrait.Set(append(hardware.Needs, hardware.DeviceNeeds()...))
	}
	definition.RemoveHostDetails(domain)
	machine.Hardware = hardware
	return domainxml.Pin(domain, machine)
}

func (h *hypervisor) needsOf(ctx context.Context, domain *libvirtxml.Domain) ([]hosttrait.Trait, error) {
	host, err := h.probe(ctx)
	if err != nil {
		return nil, err
	}
	needs := []hosttrait.Trait{hosttrait.DomainType.Of(domain.Type), hosttrait.MachineType.Of(domain.OS.Type.Machine)}
	// Hosts do not advertise firmware at an operator's own path, so it cannot be a need. The destination of a
	// move checks for that file itself.
	_, loaders := hostinfo.FindFirmware(host.FirmwareDir, host.LibvirtVersion, false)
	if slices.Contains(loaders, definition.LoaderPath(domain)) {
		needs = append(needs, hosttrait.Firmware.Of(definition.LoaderPath(domain)))
	} else if domain.OS.Firmware == "efi" {
		needs = append(needs, hosttrait.AnyUEFI)
	}
	for _, nic := range domain.Devices.Interfaces {
		if nic.Source != nil && nic.Source.Bridge != nil {
			needs = append(needs, hosttrait.Bridge.Of(nic.Source.Bridge.Bridge))
		} else if nic.Source != nil && nic.Source.Network != nil {
			needs = append(needs, hosttrait.Network.Of(nic.Source.Network.Network))
		}
	}
	features := host.Features
	cpu := domain.CPU
	switch {
	case cpu == nil ||
		cpu.Check == "none" && cmp.Or(cpu.Mode, "custom") == "custom" && cpu.Model != nil && cpu.Model.Value == "qemu64":
		features = nil // QEMU's default runs anywhere
	case cpu.Model != nil:
		err = h.Call(ctx, func(conn *lv.Libvirt) (err error) {
			features, err = hostinfo.FeaturesOf(conn, cpu)
			return err
		})
	}
	for _, feature := range features {
		if slices.Contains(host.Features, feature) {
			needs = append(needs, hosttrait.CPU.Of(feature))
		}
	}
	return hosttrait.Set(needs), err
}
