package vm

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
)

// NIC is a port with its network's settings.
type NIC struct {
	// ID is empty if the port's id follows from its server's. Use PortID.
	ID        string `json:"id,omitempty"`
	NetworkID string `json:"network_id"`
	// Bridge is empty for a port under OVN.
	Bridge string `json:"bridge"`
	MAC    string `json:"mac"`
	// Address is the port's first address, if it has any.
	Address netip.Prefix `json:"address"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	DNS     []netip.Addr `json:"dns,omitempty"`
	NetworkDetails
	Device DeviceAddress `json:"device,omitzero"`
	// Tag is the owner's name for the device, which the guest finds on its config drive.
	Tag string `json:"tag,omitempty"`
}

// NetworkDetails are the settings that an agent knows only if it has the capability Ports.
type NetworkDetails struct {
	// PhysicalNetwork is the provider network to which the host must be connected.
	PhysicalNetwork string `json:"physical_network,omitempty"`
	MTU             int    `json:"mtu,omitempty"`
	// Routes are those of the first address's subnet.
	Routes        []Route      `json:"routes,omitempty"`
	MoreAddresses []NICAddress `json:"more_addresses,omitempty"`
}

// NICAddress is an address with its subnet's settings.
type NICAddress struct {
	Address netip.Prefix `json:"address"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	DNS     []netip.Addr `json:"dns,omitempty"`
	Routes  []Route      `json:"routes,omitempty"`
}

// Route is a static route.
type Route struct {
	Destination netip.Prefix `json:"destination"`
	NextHop     netip.Addr   `json:"nexthop"`
}

// PortID is the id of the NIC's port, which is also its name in OVN.
func (n NIC) PortID(serverID string) string { return cmp.Or(n.ID, cloud.PortID(serverID, n.MAC)) }

// UnderOVN reports whether the NIC is plugged into OVN's integration bridge.
func (n NIC) UnderOVN() bool { return n.Bridge == "" }

// Addresses lists all the NIC's addresses.
func (n NIC) Addresses() []NICAddress {
	if !n.Address.IsValid() {
		return nil
	}
	return append([]NICAddress{{n.Address, n.Gateway, n.DNS, n.Routes}}, n.MoreAddresses...)
}

// Needs is what a host must offer to connect the NIC.
func (n NIC) Needs() []hosttrait.Trait {
	switch {
	case !n.UnderOVN():
		return []hosttrait.Trait{hosttrait.Bridge.Of(n.Bridge)}
	case n.PhysicalNetwork != "":
		return []hosttrait.Trait{hosttrait.OfferOVN, hosttrait.Provider.Of(n.PhysicalNetwork)}
	}
	return []hosttrait.Trait{hosttrait.OfferOVN}
}

// needsNewAgent reports whether an agent without the capability Ports would get the NIC wrong.
func (n NIC) needsNewAgent() bool {
	return n.UnderOVN() || n.ID+n.Tag != "" || !n.Address.IsValid() || len(n.Routes)+len(n.MoreAddresses) > 0
}

// MaxNICs is how many ports one server may have. With its other devices, they fill one PCI bus.
const MaxNICs = 16

// NIC returns the NIC with a MAC address.
func (m Machine) NIC(mac string) (_ NIC, found bool) {
	for _, nic := range m.Hardware.NICs {
		if nic.MAC == mac {
			return nic, true
		}
	}
	return NIC{}, false
}

// WithNIC returns the machine with a NIC added, or put in the place of the one that has its MAC address.
func (m Machine) WithNIC(nic NIC) Machine {
	nics := slices.Clone(m.Hardware.NICs)
	if at := slices.IndexFunc(nics, func(n NIC) bool { return n.MAC == nic.MAC }); at >= 0 {
		nics[at] = nic
	} else {
		nics = append(nics, nic)
	}
	m.Hardware.NICs = nics
	return m
}

// WithoutNIC returns the machine without a NIC. The others keep their addresses.
func (m Machine) WithoutNIC(mac string) Machine {
	m.Hardware.NICs = slices.DeleteFunc(slices.Clone(m.Hardware.NICs), func(n NIC) bool { return n.MAC == mac })
	return m
}

// isNICNeed reports whether a need is of a kind that NIC.Needs gives.
func isNICNeed(need hosttrait.Trait) bool {
	return need == hosttrait.OfferOVN || need.Kind() == hosttrait.Bridge || need.Kind() == hosttrait.Provider
}
