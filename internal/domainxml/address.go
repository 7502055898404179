package domainxml

import (
	"cmp"
	"fmt"

	"libvirt.org/go/libvirtxml"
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
