package domainxml

import (
	"slices"

	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// ForNewServer returns an adopted guest's hardware for another server, which may run beside that guest. The
// hypervisor gives its interfaces new MAC addresses, and it has none of that guest's ports.
func ForNewServer(h vm.Hardware, serverID string) (vm.Hardware, error) {
	h.Disks, h.NICs = slices.Clone(h.Disks), nil
	for i := range h.Disks {
		h.Disks[i].ID = ""
	}
	if h.Definition == "" || h.Definition == hostfacts.SimulatedHypervisor {
		return h, nil
	}
	domain, err := Parse(h.Definition)
	if err != nil {
		return h, err
	}
	domain.Name, domain.UUID, domain.GenID = vm.DomainName(serverID), serverID, nil
	for _, info := range domain.SysInfo {
		if info.SMBIOS == nil || info.SMBIOS.System == nil {
			continue
		}
		for i, entry := range info.SMBIOS.System.Entry {
			if entry.Name == "uuid" {
				info.SMBIOS.System.Entry[i].Value = serverID
			}
		}
	}
	for i := range domain.Devices.Interfaces {
		nic := &domain.Devices.Interfaces[i]
		nic.MAC, nic.Target = nil, nil
		if port := nic.VirtualPort; port != nil && port.Params != nil && port.Params.OpenVSwitch != nil {
			port.Params.OpenVSwitch.InterfaceID = ""
		}
	}
	h.Definition, err = domain.Marshal()
	return h, err
}
