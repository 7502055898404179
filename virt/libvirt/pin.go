package libvirt

import (
	"cmp"
	"context"
	"net"
	"regexp"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt/layers"
)

// ownershipElement matches Ferry's mark, with or without the prefix that libvirt gives it on a running domain.
var ownershipElement = regexp.MustCompile(`(?s)\s*<(?:\w+:)?server [^>]*` + ownershipURI + `.*?</(?:\w+:)?server>`)

// readSaved returns the definition that a domain's next start would use, passwords included.
func readSaved(conn *lv.Libvirt, domain lv.Domain) (*libvirtxml.Domain, error) {
	saved, err := readXML(conn, domain, lv.DomainXMLInactive|lv.DomainXMLSecure)
	if err == nil && saved.OS.NVRam != nil && domainxml.PathOf(saved.OS.NVRam.Source) != "" { // libvirt has two ways to name this file
		saved.OS.NVRam.NVRam, saved.OS.NVRam.Source = domainxml.PathOf(saved.OS.NVRam.Source), nil
	}
	return saved, err
}

// filePaths points to every path of a file that belongs to the guest.
func filePaths(domain *libvirtxml.Domain) (all []*string) {
	for _, disk := range domain.Devices.Disks {
		if domainxml.PathOf(disk.Source) != "" {
			all = append(all, &disk.Source.File.File)
		}
	}
	all = append(all, &domain.OS.Kernel, &domain.OS.Initrd)
	if domain.OS.NVRam != nil {
		all = append(all, &domain.OS.NVRam.NVRam)
	}
	return slices.DeleteFunc(all, func(slot *string) bool { return *slot == "" })
}

// pin turns a domain into hardware that any host can define. roles names each of its files. It changes domain.
func (h *hypervisor) pin(ctx context.Context, machine vm.Machine, domain *libvirtxml.Domain, roles map[string]string) (vm.Hardware, error) {
	hardware := machine.Hardware
	host, err := h.probe(ctx)
	if err != nil {
		return hardware, err
	}
	hardware.AuxFiles = nil
	for _, slot := range filePaths(domain) {
		role := roles[*slot]
		if *slot = domainxml.Placeholder + role; layers.Travels(role) {
			hardware.AuxFiles = append(hardware.AuxFiles, role)
		}
	}
	if hardware.TPM != (vm.TPM{}) {
		hardware.AuxFiles = append(hardware.AuxFiles, layers.TPM)
	}
	if hardware.SecureBoot == vm.SecureBootOptional {
		hardware.SecureBoot = map[bool]string{true: vm.SecureBootRequired}[domain.OS.Loader.Secure == "yes"]
	}
	if domain.CPU != nil && domain.CPU.Mode == "host-model" { // which would be another processor on another host
		domain.CPU = host.expandHostModel(domain.CPU)
	}
	if hardware.Pin() == "" { // what it needs is settled on its first host, by what it got there
		if hardware.Needs, err = h.needsOf(ctx, domain); err != nil {
			return hardware, err
		}
		hardware.Needs = hosttrait.Set(append(hardware.Needs, hardware.DeviceNeeds()...))
	}
	removeHostDetails(domain)
	machine.Hardware = hardware
	return domainxml.Pin(domain, machine)
}

// expandHostModel names the host's processor, with all that its owner had asked of it.
func (p *hostInfo) expandHostModel(asked *libvirtxml.DomainCPU) *libvirtxml.DomainCPU {
	cpu := p.model
	cpu.Topology, cpu.Cache, cpu.MaxPhysAddr = asked.Topology, asked.Cache, asked.MaxPhysAddr
	cpu.Features = append(slices.DeleteFunc(slices.Clone(cpu.Features), func(has libvirtxml.DomainCPUFeature) bool {
		return slices.ContainsFunc(asked.Features, func(f libvirtxml.DomainCPUFeature) bool { return f.Name == has.Name })
	}), asked.Features...)
	return &cpu
}

// removeHostDetails takes out the server's size, and what is true only of the present host or its libvirt.
func removeHostDetails(domain *libvirtxml.Domain) {
	domain.ID, domain.CurrentMemory, domain.VCPU, domain.SecLabel = nil, nil, nil, nil
	if domain.MemoryTune == nil { // whose limits are measured from the memory
		domain.Memory = nil
	}
	if loaderPath(domain) != "" { // an older libvirt takes either a firmware's description or its path
		domain.OS.Firmware, domain.OS.FirmwareInfo = "", nil
	}
	if domain.Metadata != nil {
		domain.Metadata.XML = strings.TrimSpace(ownershipElement.ReplaceAllString(domain.Metadata.XML, ""))
	}
	devices := domain.Devices
	devices.Emulator = ""
	// It is part of every q35. A newer libvirt lists it by itself, and an older one would refuse it.
	// It takes the action of any other watchdog.
	besideAnother := len(devices.Watchdogs) > 1
	devices.Watchdogs = slices.DeleteFunc(devices.Watchdogs, func(w libvirtxml.DomainWatchdog) bool {
		return w.Model == "itco" && (w.Action == "reset" || besideAnother)
	})
	for i := range devices.Disks {
		devices.Disks[i].BackingStore = nil
	}
	for i := range devices.Serials {
		devices.Serials[i].Source, devices.Serials[i].Log, devices.Serials[i].Protocol = terminal(), nil, nil
	}
	// libvirt makes the first serial port's console again.
	devices.Consoles = slices.DeleteFunc(devices.Consoles, func(c libvirtxml.DomainConsole) bool { return c.Target == nil || c.Target.Type == "serial" })
	for _, channel := range devices.Channels {
		if channel.Source != nil && channel.Source.UNIX != nil {
			*channel.Source.UNIX = libvirtxml.DomainChardevSourceUNIX{}
		}
	}
	for _, display := range devices.Graphics { // its port and its address may be taken, or missing, elsewhere
		switch {
		case display.VNC != nil:
			display.VNC.Port, display.VNC.AutoPort = -1, "yes"
			if display.VNC.WebSocket != 0 {
				display.VNC.WebSocket = -1
			}
			portableListeners(&display.VNC.Listen, &display.VNC.Listeners)
		case display.Spice != nil:
			display.Spice.Port, display.Spice.TLSPort, display.Spice.AutoPort = 0, 0, "yes"
			portableListeners(&display.Spice.Listen, &display.Spice.Listeners)
		}
	}
}

func portableListeners(address *string, listeners *[]libvirtxml.DomainGraphicListener) {
	if ip := net.ParseIP(*address); *address != "" && !ip.IsUnspecified() && !ip.IsLoopback() {
		*address, *listeners = "127.0.0.1", nil
	}
}

func (h *hypervisor) needsOf(ctx context.Context, domain *libvirtxml.Domain) ([]hosttrait.Trait, error) {
	host, err := h.probe(ctx)
	if err != nil {
		return nil, err
	}
	needs := []hosttrait.Trait{hosttrait.DomainType.Of(domain.Type), hosttrait.MachineType.Of(domain.OS.Type.Machine)}
	// No host offers a firmware from a place of the operator's own. The destination looks for that one.
	if _, loaders := findFirmware(host.descriptors, host.libvirtVersion, false); slices.Contains(loaders, loaderPath(domain)) {
		needs = append(needs, hosttrait.Firmware.Of(loaderPath(domain)))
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
	switch cpu := domain.CPU; {
	case cpu == nil || cpu.Check == "none" && cmp.Or(cpu.Mode, "custom") == "custom" && cpu.Model != nil && cpu.Model.Value == "qemu64":
		features = nil // QEMU's default runs anywhere
	case cpu.Model != nil:
		err = h.call(ctx, func(conn *lv.Libvirt) (err error) {
			features, err = featuresOf(conn, cpu)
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
