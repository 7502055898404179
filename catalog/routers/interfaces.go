package routers

import (
	"cmp"
	"net/netip"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// maxPorts is how many ports a router may have. OVN is given a router in one transaction.
const maxPorts = 250

// Interface is a router's port, and the subnets that were added to it or removed from it.
type Interface struct {
	PortID, NetworkID string
	SubnetIDs         []string
}

// admitInterface returns the router's wiring if it can take the subnets of a network. A router's port has no filter,
// so sharing a network does not let other projects put one there.
func admitInterface(
	read *gorm.DB, caller cloud.Caller, router *networkdb.Router, network *networkdb.Network,
	subnets []*networkdb.Subnet,
) (wiring, error) {
	w, err := wiringOf(read, router)
	switch {
	case err != nil:
		return w, err
	case !network.UnderOVN():
		return w, notOnBridge(network.ID)
	case !network.OwnedBy(caller):
		return w, networkdb.Forbidden("only the owner of network %s may attach a router to it.", network.ID)
	case len(w.ports) >= maxPorts:
		return w, networkdb.Conflict("OverQuota", "Router %s has %d ports, which is the limit.", router.ID, len(w.ports))
	}
	for _, subnet := range subnets {
		if subnet.AddressMode != "" && subnet.RAMode == "" {
			return w, invalid("IPv6 subnet %s has no ipv6_ra_mode, so it expects advertisements from an outside router.",
				subnet.ID)
		} else if err := w.checkRoomFor(subnet); err != nil {
			return w, err
		}
	}
	return w, nil
}

// ipv6PortOn returns the interface that has the router's IPv6 addresses on a network. There is only one, since a guest
// would take two for two routers.
func (w wiring) ipv6PortOn(networkID string) (*networkdb.Port, bool) {
	l, found := w.find(func(l link) bool { return l.port.NetworkID == networkID && l.ip.Is6() && !l.isGateway() })
	return l.port, found
}

func fixedIPsOf(ips []netip.Addr) []networks.FixedIP {
	fixed := make([]networks.FixedIP, len(ips))
	for i, ip := range ips {
		fixed[i].IP = ip
	}
	return fixed
}

// AddSubnet makes a router the gateway of a subnet.
func AddSubnet(tx *gorm.DB, caller cloud.Caller, router *networkdb.Router, subnetID string) (Interface, error) {
	subnet, err := networks.GetSubnet(tx, caller, subnetID)
	if err != nil {
		return Interface{}, err
	}
	network, err := networks.GetNetwork(tx, networks.Ferry, subnet.NetworkID)
	if err != nil {
		return Interface{}, err
	}
	w, err := admitInterface(tx, caller, router, &network, []*networkdb.Subnet{&subnet})
	if err != nil {
		return Interface{}, err
	} else if !subnet.CIDR.Contains(subnet.Gateway) {
		return Interface{}, invalid("Subnet %s must have a gateway IP within its range to be a router's interface.",
			subnet.ID)
	}
	port, shared := w.ipv6PortOn(network.ID)
	if shared && subnet.Gateway.Is6() {
		err = networks.SetAddresses(tx, caller, port, fixedIPsOf(append(port.IPs, subnet.Gateway)))
	} else {
		wanted := networks.NewPort{FixedIPs: []networks.FixedIP{{IP: subnet.Gateway}}}
		wanted.ProjectID, wanted.DeviceID, wanted.DeviceOwner = router.ProjectID, router.ID, networkdb.OwnerRouterInterface
		port = new(networkdb.Port)
		*port, err = networks.CreatePort(tx, caller, &network, wanted)
	}
	if err != nil {
		return Interface{}, err
	}
	return Interface{port.ID, network.ID, []string{subnet.ID}}, Save(tx, router)
}

// AddPort makes an unused port a router's interface. The port loses its filter, and is deleted when it is removed.
func AddPort(tx *gorm.DB, caller cloud.Caller, router *networkdb.Router, portID string) (Interface, error) {
	port, err := networks.GetPort(tx, caller, portID)
	if err != nil {
		return Interface{}, err
	} else if err := checkFree(tx, caller, &port); err != nil {
		return Interface{}, err
	}
	network, networkErr := networks.GetNetwork(tx, networks.Ferry, port.NetworkID)
	all, err := networks.SubnetsOf(tx, port.NetworkID)
	if err := cmp.Or(networkErr, err); err != nil {
		return Interface{}, err
	}
	added := Interface{PortID: port.ID, NetworkID: port.NetworkID}
	var subnets []*networkdb.Subnet
	for _, ip := range port.IPs {
		if subnet := networks.SubnetWith(all, port.NetworkID, ip); subnet != nil && !slices.Contains(subnets, subnet) {
			subnets, added.SubnetIDs = append(subnets, subnet), append(added.SubnetIDs, subnet.ID)
		}
	}
	w, err := admitInterface(tx, caller, router, &network, subnets)
	other, hasIPv6 := w.ipv6PortOn(port.NetworkID)
	switch {
	case err != nil:
		return added, err
	case !port.UnderOVN():
		return added, invalid("Port %s is still on the bridge that its network had. Make a new port.", port.ID)
	case len(subnets) == 0:
		return added, invalid("Port %s has no fixed IP, which a router's port needs.", port.ID)
	case len(port.IPs) > 1 && port.IPs[1].Is4():
		return added, invalid("Port %s has several IPv4 addresses, and a router's interface may have only one.", port.ID)
	case hasIPv6 && slices.ContainsFunc(port.IPs, netip.Addr.Is6):
		return added, invalid("The router's port %s has its IPv6 addresses on that network. Add the subnet instead.",
			other.ID)
	}
	return added, cmp.Or(takeOver(tx, router, &port), Save(tx, router))
}

func checkFree(read *gorm.DB, caller cloud.Caller, port *networkdb.Port) error {
	floating, err := db.One[networkdb.FloatingIP](read.Where("port_id = ?", port.ID), nil)
	switch {
	case !port.OwnedBy(caller):
		return networkdb.Forbidden("port %s does not belong to your project.", port.ID)
	case port.ServerID+port.DeviceID != "":
		return networkdb.Conflict("PortInUse", "Port %s already has an attached device %s.",
			port.ID, cmp.Or(port.ServerID, port.DeviceID))
	case floating.ID != "":
		return networkdb.Conflict("PortInUse", "The floating IP %s leads to port %s. Disassociate it first.",
			floating.Address, port.ID)
	}
	return err
}

func takeOver(tx *gorm.DB, router *networkdb.Router, port *networkdb.Port) error {
	port.DeviceID, port.DeviceOwner = router.ID, networkdb.OwnerRouterInterface
	port.PortSecurity, port.AddressPairs, port.DHCPOptions, port.Host, port.Up = false, nil, nil, "", false
	return cmp.Or(networks.SetGroups(tx, port, nil),
		networkdb.Save(tx, port, "device_id", "device_owner",
			"port_security", "address_pairs", "dhcp_options", "host", "up"))
}

// RemoveInterface takes a port off a router, or if portID is empty, a subnet. A port that is left with no address is
// deleted.
func RemoveInterface(tx *gorm.DB, router *networkdb.Router, portID, subnetID string) (Interface, error) {
	w, err := wiringOf(tx, router)
	if err != nil {
		return Interface{}, err
	}
	port, err := w.findInterface(portID, subnetID)
	if err != nil {
		return Interface{}, err
	}
	removed := Interface{PortID: port.ID, NetworkID: port.NetworkID}
	var kept []netip.Addr
	for _, ip := range port.IPs {
		subnet := networks.SubnetWith(w.subnets, port.NetworkID, ip)
		if portID == "" && subnet.ID != subnetID {
			kept = append(kept, ip)
			continue
		} else if err := requireNoFloatingIn(tx, router, subnet); err != nil {
			return removed, err
		}
		removed.SubnetIDs = append(removed.SubnetIDs, subnet.ID)
	}
	if len(kept) > 0 {
		err = networks.SetAddresses(tx, networks.Ferry, port, fixedIPsOf(kept))
	} else {
		err = networks.DeletePort(tx, port)
	}
	return removed, cmp.Or(err, Save(tx, router))
}

func (w wiring) findInterface(portID, subnetID string) (*networkdb.Port, error) {
	l, found := w.find(func(l link) bool {
		return !l.isGateway() && cmp.Or(portID, l.port.ID) == l.port.ID && cmp.Or(subnetID, l.subnet.ID) == l.subnet.ID
	})
	switch {
	case found:
		return l.port, nil
	case portID == "":
		return nil, networkdb.Refuse(fault.NotFound, "RouterInterfaceNotFoundForSubnet",
			"The router has no interface on subnet %s.", subnetID)
	case subnetID != "" && slices.ContainsFunc(w.ports, func(p networkdb.Port) bool { return p.ID == portID }):
		return nil, invalid("Port %s is not the router's interface on subnet %s.", portID, subnetID)
	}
	return nil, networkdb.Refuse(fault.NotFound, "RouterInterfaceNotFound",
		"The router has no interface with the id %s.", portID)
}

// requireNoFloatingIn can go by the address alone, because a router's subnets never overlap.
func requireNoFloatingIn(read *gorm.DB, router *networkdb.Router, subnet *networkdb.Subnet) error {
	all, err := db.All[networkdb.FloatingIP](read.Where("router_id = ?", router.ID).Order("ordinal"))
	for i := range all {
		if subnet.CIDR.Contains(all[i].FixedAddress) {
			return networkdb.Conflict("RouterInterfaceInUseByFloatingIP",
				"Router %s needs its interface on subnet %s for the floating IP %s. Disassociate that first.",
				router.ID, subnet.ID, all[i].Address)
		}
	}
	return err
}
