package domainxml

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// IntegrationBridge is the bridge of Open vSwitch that OVN controls on each host.
const IntegrationBridge = "br-int"

func interfaceElement(serverID string, nic vm.NIC, model string) libvirtxml.DomainInterface {
	element := libvirtxml.DomainInterface{
		MAC:   &libvirtxml.DomainInterfaceMAC{Address: nic.MAC},
		Model: &libvirtxml.DomainInterfaceModel{Type: model},
		ROM:   &libvirtxml.DomainROM{Enabled: "no"},
		Source: &libvirtxml.DomainInterfaceSource{
			Bridge: &libvirtxml.DomainInterfaceSourceBridge{Bridge: cmp.Or(nic.Bridge, IntegrationBridge)},
		},
		Address: parseSlot(nic.Device.Slot),
	}
	if nic.UnderOVN() {
		element.VirtualPort = VirtualPort(nic.PortID(serverID))
		if nic.MTU > 0 {
			element.MTU = &libvirtxml.DomainInterfaceMTU{Size: uint(nic.MTU)}
		}
	}
	return element
}

// VirtualPort has libvirt plug an interface into Open vSwitch, with the port's id as its iface-id.
func VirtualPort(portID string) *libvirtxml.DomainInterfaceVirtualPort {
	return &libvirtxml.DomainInterfaceVirtualPort{Params: &libvirtxml.DomainInterfaceVirtualPortParams{
		OpenVSwitch: &libvirtxml.DomainInterfaceVirtualPortParamsOpenVSwitch{InterfaceID: portID},
	}}
}

// FindInterface returns the element with a MAC address, or nil.
func FindInterface(domain *libvirtxml.Domain, mac string) *libvirtxml.DomainInterface {
	for i, element := range domain.Devices.Interfaces {
		if element.MAC != nil && element.MAC.Address == mac {
			return &domain.Devices.Interfaces[i]
		}
	}
	return nil
}

// BridgeOf returns the bridge that an interface is plugged into, or "".
func BridgeOf(element *libvirtxml.DomainInterface) string {
	if element.Source == nil || element.Source.Bridge == nil {
		return ""
	}
	return element.Source.Bridge.Bridge
}

// addUserNIC passes arguments straight to QEMU, because libvirt cannot keep user-mode networking from
// reaching the outside.
func addUserNIC(domain *libvirtxml.Domain, nics []vm.NIC, i int, model string) {
	nic, slot := nics[i], uint(firstUserNICSlot+i)
	// After a detach, another NIC may have the slot that follows from this one's place in the list.
	hasSlot := func(other vm.NIC) bool {
		rendered, _ := NICAddress(domain, other.MAC)
		return cmp.Or(other.Device.Slot, rendered.Slot) == slotAt(0, slot)
	}
	for slices.ContainsFunc(nics, hasSlot) {
		slot++
	}
	address := parseSlot(nic.Device.Slot)
	if address != nil && address.PCI != nil {
		slot = *address.PCI.Slot
	}
	if model == "virtio" {
		model = "virtio-net-pci"
	}
	line := cmp.Or(domain.QEMUCommandline, &libvirtxml.DomainQEMUCommandline{})
	for _, arg := range []string{
		"-netdev", fmt.Sprintf("user,id=user%d,restrict=on", i),
		"-device", fmt.Sprintf("%s,netdev=user%d,mac=%s,addr=%#x,romfile=", model, i, nic.MAC, slot),
	} {
		line.Args = append(line.Args, libvirtxml.DomainQEMUCommandlineArg{Value: arg})
	}
	domain.QEMUCommandline = line
}

// NICAddress finds a port among a domain's interfaces, or among the arguments that addUserNIC writes.
func NICAddress(domain *libvirtxml.Domain, mac string) (_ vm.DeviceAddress, found bool) {
	if element := FindInterface(domain, mac); element != nil {
		return vm.DeviceAddress{Slot: formatSlot(element.Address)}, true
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
