package routers

import (
	"cmp"
	"net/netip"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// FindFloating returns a floating address. Another project's is reported as not found.
func FindFloating(read *gorm.DB, caller cloud.Caller, id string) (networkdb.FloatingIP, error) {
	return oneFloating(read.Where("id = ?", id), caller, id)
}

// FindByAddress is FindFloating for Nova, which names a floating address by the address alone.
func FindByAddress(read *gorm.DB, caller cloud.Caller, address netip.Addr) (networkdb.FloatingIP, error) {
	return oneFloating(read.Where("address = ?", address.String()), caller, address.String())
}

func oneFloating(query *gorm.DB, caller cloud.Caller, name string) (networkdb.FloatingIP, error) {
	if !caller.Admin() {
		query = query.Where("project_id = ?", caller.ProjectID)
	}
	found, err := db.All[networkdb.FloatingIP](query.Limit(2))
	switch {
	case err != nil || len(found) == 0:
		return networkdb.FloatingIP{}, cmp.Or(err,
			networkdb.Refuse(fault.NotFound, "FloatingIPNotFound", "Floating IP %s could not be found.", name))
	case len(found) > 1:
		return networkdb.FloatingIP{}, fault.New(fault.Conflict,
			"Several external networks have the floating IP %s. Name it by its id, through the Networking API.", name)
	}
	return found[0], nil
}

// Allocate stores a floating address on its external network. wanted may name its subnet, and if the caller is an
// administrator, the address.
func Allocate(tx *gorm.DB, caller cloud.Caller, floating *networkdb.FloatingIP, wanted networks.FixedIP) error {
	network, subnets, err := externalNetwork(tx, caller, floating.NetworkID)
	isIPv6Subnet := func(s networkdb.Subnet) bool { return s.ID == wanted.SubnetID && s.Version() == 6 }
	switch {
	case err != nil:
		return err
	case wanted.IP.IsValid() && !caller.Admin():
		return networkdb.Forbidden("only an administrator may set floating_ip_address.")
	case wanted.IP.Is6() || slices.ContainsFunc(subnets, isIPv6Subnet):
		return invalid("A floating IP must be an IPv4 address.")
	case !slices.ContainsFunc(subnets, func(s networkdb.Subnet) bool { return s.Version() == 4 }):
		return invalid("Network %s does not contain any IPv4 subnet.", network.ID)
	}
	err = cmp.Or(checkNotUpstream(subnets, wanted), quotas.AdmitNetworking(tx, floating.ProjectID, quotas.FloatingIPs, 1))
	if err != nil {
		return err
	}
	holder := networks.NewPort{Port: networkdb.Port{DeviceID: floating.ID, DeviceOwner: networkdb.OwnerFloatingIP}}
	if wanted != (networks.FixedIP{}) {
		holder.FixedIPs = []networks.FixedIP{wanted}
	}
	port, err := networks.CreatePort(tx, caller, &network, holder)
	if err != nil {
		return err
	}
	floating.FloatingPortID, floating.Address = port.ID, port.IPs[0]
	return tx.Create(floating).Error
}

// Associate leads a floating address to a port, wherever it led before. If fixed is the zero address, the port must
// have just one IPv4 address.
func Associate(
	tx *gorm.DB, caller cloud.Caller, floating *networkdb.FloatingIP, portID string, fixed netip.Addr,
) error {
	port, err := networks.GetPort(tx, caller, portID)
	switch {
	case err != nil:
		return err
	case !port.OwnedBy(caller):
		return invalid("Port %s belongs to another project than the floating IP %s.", port.ID, floating.Address)
	case !port.UnderOVN():
		return notOnBridge(port.NetworkID)
	case port.OfService():
		return invalid("Port %s belongs to %s, so no floating IP can lead to it.", port.ID, port.DeviceOwner)
	case port.ID == floating.PortID && !fixed.IsValid():
		fixed = floating.FixedAddress
	}
	if fixed, err = chooseFixed(&port, fixed); err != nil {
		return err
	}
	other, err := db.One[networkdb.FloatingIP](tx.Where("port_id = ? AND fixed_address = ?", port.ID, fixed.String()).
		Where("network_id = ? AND id <> ?", floating.NetworkID, floating.ID), nil)
	if other.ID != "" {
		err = networkdb.Conflict("FloatingIPPortAlreadyAssociated",
			"The fixed IP %s already has the floating IP %s on that external network.", fixed, other.Address)
	}
	if err != nil {
		return err
	}
	routerID, err := routerBetween(tx, floating, &port, fixed)
	if err != nil {
		return err
	}
	return lead(tx, floating, port.ID, fixed, routerID)
}

func chooseFixed(port *networkdb.Port, wanted netip.Addr) (netip.Addr, error) {
	choices := slices.DeleteFunc(slices.Clone(port.IPs), netip.Addr.Is6)
	switch {
	case slices.Contains(choices, wanted):
		return wanted, nil
	case wanted.IsValid():
		return wanted, invalid("Port %s does not have the fixed IPv4 address %s.", port.ID, wanted)
	case len(choices) == 0:
		return wanted, invalid("Port %s has no fixed IPv4 address, which a floating IP needs.", port.ID)
	case len(choices) > 1:
		return wanted, invalid("Port %s has multiple fixed IPv4 addresses. Choose one with fixed_ip_address.", port.ID)
	}
	return choices[0], nil
}

// routerBetween returns a router that joins a port's subnet to a floating address's network. It prefers the subnet's
// gateway, since that is where the guest sends its replies.
func routerBetween(
	read *gorm.DB, floating *networkdb.FloatingIP, port *networkdb.Port, fixed netip.Addr,
) (routerID string, err error) {
	subnets, subnetsErr := networks.SubnetsOf(read, port.NetworkID)
	interfaces, err := networkdb.Ports(read.
		Where("network_id = ? AND device_owner = ?", port.NetworkID, networkdb.OwnerRouterInterface).
		Order("created_at, id"))
	if err := cmp.Or(subnetsErr, err); err != nil {
		return "", err
	}
	subnet := networks.SubnetWith(subnets, port.NetworkID, fixed)
	if subnet == nil {
		return "", invalid("The fixed IP %s is in no subnet of its network, so no router leads to it.", fixed)
	}
	for _, inside := range interfaces {
		if !slices.ContainsFunc(inside.IPs, subnet.CIDR.Contains) {
			continue
		}
		outside, err := networkdb.Ports(read.Where("device_id = ? AND device_owner = ?",
			inside.DeviceID, networkdb.OwnerRouterGateway))
		if err != nil {
			return "", err
		}
		reaches := len(outside) > 0 && outside[0].NetworkID == floating.NetworkID &&
			slices.ContainsFunc(outside[0].IPs, netip.Addr.Is4)
		if reaches && (routerID == "" || slices.Contains(inside.IPs, subnet.Gateway)) {
			routerID = inside.DeviceID
		}
	}
	if routerID == "" {
		return "", networkdb.Refuse(fault.NotFound, "ExternalGatewayForFloatingIPNotFound",
			"External network %s is not reachable from subnet %s: no router has a gateway on the one and an "+
				"interface on the other.", floating.NetworkID, subnet.ID)
	}
	return routerID, nil
}

// Disassociate makes a floating address lead nowhere.
func Disassociate(tx *gorm.DB, floating *networkdb.FloatingIP) error {
	return lead(tx, floating, "", netip.Addr{}, "")
}

func lead(tx *gorm.DB, floating *networkdb.FloatingIP, portID string, fixed netip.Addr, routerID string) error {
	changed := slices.DeleteFunc([]string{floating.RouterID, routerID}, func(id string) bool { return id == "" })
	floating.PortID, floating.FixedAddress, floating.RouterID = portID, fixed, routerID
	return cmp.Or(networkdb.Save(tx, floating, "port_id", "fixed_address", "router_id"),
		networkdb.Touch(tx, networkdb.KindRouter, slices.Compact(changed)...))
}

// Release deletes a floating address, even one that is associated.
func Release(tx *gorm.DB, floating *networkdb.FloatingIP) error {
	port, err := networks.GetPort(tx, networks.Ferry, floating.FloatingPortID)
	if err != nil {
		return err
	}
	return cmp.Or(Disassociate(tx, floating), tx.Delete(floating).Error, networks.DeletePort(tx, &port))
}

// Working returns those of some routers that are enabled, and whose gateways OVN has reported up.
func Working(read *gorm.DB, routerIDs []string) (working []string, err error) {
	err = read.Table("routers").Joins("JOIN ports ON ports.id = routers.gateway_port_id").
		Where("routers.id IN ? AND NOT routers.disabled AND ports.up", routerIDs).Pluck("routers.id", &working).Error
	return working, err
}
