package domainxml

import (
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Pin returns the machine's hardware with the domain as its pinned XML, and with the addresses that the
// domain gives its disks and ports. The domain's paths must be placeholders. Unless the guest was adopted,
// Pin removes those devices from the domain, which leaves the platform.
func Pin(domain *libvirtxml.Domain, m vm.Machine) (hardware vm.Hardware, err error) {
	hardware = m.Hardware
	hardware.Disks, hardware.NICs = m.Disks(), slices.Clone(hardware.NICs)
	for i, disk := range hardware.Disks {
		isThis := func(element libvirtxml.DomainDisk) bool { return isDisk(element, disk) }
		if at := slices.IndexFunc(domain.Devices.Disks, isThis); at >= 0 {
			hardware.Disks[i].Device = AddressOf(&domain.Devices.Disks[at])
		}
		if disk.IsVolume() { // Even an adopted guest's volumes come and go with their rows.
			domain.Devices.Disks = slices.DeleteFunc(domain.Devices.Disks, isThis)
		}
	}
	for i, nic := range hardware.NICs {
		if address, found := NICAddress(domain, nic.MAC); found {
			hardware.NICs[i].Device = address
		}
		// So do its ports.
		domain.Devices.Interfaces = slices.DeleteFunc(domain.Devices.Interfaces, func(e libvirtxml.DomainInterface) bool {
			return e.MAC != nil && e.MAC.Address == nic.MAC
		})
	}
	hardware.Platform, hardware.Definition = "", ""
	if hardware.Adopted != nil {
		hardware.Definition, err = domain.Marshal()
		return hardware, err
	}
	domain.Devices.Disks, domain.Devices.Interfaces, domain.QEMUCommandline = nil, nil, nil
	hardware.Platform, err = domain.Marshal()
	return hardware, err
}

// Split returns the machine's hardware in the form that the database stores. A whole definition, as an older
// release pinned it, becomes a platform and the devices' addresses.
func Split(m vm.Machine) (vm.Hardware, error) {
	text := m.Hardware.Definition
	if text == "" || text == hostfacts.SimulatedHypervisor {
		m.Hardware.Disks = m.Disks()
		return m.Hardware, nil
	}
	domain, err := Parse(m.Hardware.Definition)
	if err != nil {
		return m.Hardware, err
	}
	return Pin(domain, m)
}

// Join is the reverse of Split. It is for an agent or a conductor that lacks the devices capability.
func Join(m vm.Machine) (hardware vm.Hardware, err error) {
	hardware = m.Hardware
	if hardware.Platform == "" {
		return hardware, nil
	}
	domain, err := Parse(hardware.Platform)
	if err != nil {
		return hardware, err
	}
	RenderDevices(domain, m)
	hardware.Platform = ""
	hardware.Definition, err = domain.Marshal()
	return hardware, err
}

// Parse reads a domain. Its Devices are never nil.
func Parse(text string) (*libvirtxml.Domain, error) {
	domain := &libvirtxml.Domain{Devices: &libvirtxml.DomainDeviceList{}}
	return domain, domain.Unmarshal(text)
}
