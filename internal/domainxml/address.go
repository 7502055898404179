package domainxml

import (
	"cmp"
	"fmt"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// The forms of vm.DeviceAddress.Slot.
const (
	pciSlot   = "pci:%04x:%02x:%02x.%x"
	driveSlot = "drive:%d:%d:%d:%d"
)

// formatSlot formats a PCI or drive address, and returns "" for any other kind. Only an adopted guest has
// other kinds, and its pinned XML keeps them.
func formatSlot(address *libvirtxml.DomainAddress) string {
	value := func(n *uint) uint { return *cmp.Or(n, new(uint)) }
	switch {
	case address != nil && address.PCI != nil:
		a := address.PCI
		return fmt.Sprintf(pciSlot, value(a.Domain), value(a.Bus), value(a.Slot), value(a.Function))
	case address != nil && address.Drive != nil:
		a := address.Drive
		return fmt.Sprintf(driveSlot, value(a.Controller), value(a.Bus), value(a.Target), value(a.Unit))
	}
	return ""
}

// parseSlot returns nil for a device that has no slot yet. libvirt then assigns one.
func parseSlot(slot string) *libvirtxml.DomainAddress {
	var a, b, c, d uint
	if _, err := fmt.Sscanf(slot, pciSlot, &a, &b, &c, &d); err == nil {
		return &libvirtxml.DomainAddress{PCI: &libvirtxml.DomainAddressPCI{Domain: &a, Bus: &b, Slot: &c, Function: &d}}
	}
	if _, err := fmt.Sscanf(slot, driveSlot, &a, &b, &c, &d); err == nil {
		drive := &libvirtxml.DomainAddressDrive{Controller: &a, Bus: &b, Target: &c, Unit: &d}
		return &libvirtxml.DomainAddress{Drive: drive}
	}
	return nil
}

// nicAddress finds a port among a domain's interfaces, or among the arguments that addUserNIC writes.
func nicAddress(domain *libvirtxml.Domain, mac string) (_ vm.DeviceAddress, found bool) {
	for _, element := range domain.Devices.Interfaces {
		if element.MAC != nil && element.MAC.Address == mac {
			return vm.DeviceAddress{Slot: formatSlot(element.Address)}, true
		}
	}
	for _, arg := range cmp.Or(domain.QEMUCommandline, &libvirtxml.DomainQEMUCommandline{}).Args {
		var slot uint
		_, rest, _ := strings.Cut(arg.Value, ",mac="+mac+",")
		if _, err := fmt.Sscanf(rest, "addr=0x%x", &slot); err == nil {
			return vm.DeviceAddress{Bus: vm.UserNetworking, Slot: fmt.Sprintf(pciSlot, 0, 0, slot, 0)}, true
		}
	}
	return vm.DeviceAddress{}, false
}
