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
)

// Gateway asks for a router's port on an external network. On the network that the router has already, a field that
// is left out keeps its value.
type Gateway struct {
	NetworkID string
	SNAT      *bool
	FixedIPs  []networks.FixedIP
}

// externalNetwork finds a network that can have gateways and floating addresses, and its subnets.
func externalNetwork(read *gorm.DB, caller cloud.Caller, id string) (networkdb.Network, []networkdb.Subnet, error) {
	network, err := networks.GetNetwork(read, caller, id)
	switch {
	case err != nil:
		return network, nil, err
	case !network.UnderOVN():
		return network, nil, notOnBridge(id)
	case !network.External:
		return network, nil, invalid("Network %s is not an external network.", id)
	}
	subnets, err := networks.SubnetsOf(read, id)
	return network, subnets, err
}

func notOnBridge(networkID string) error {
	return invalid("Network %s is a flat bridge that is not under OVN, so it has no routers and no floating IPs.",
		networkID)
}

// checkNotUpstream refuses the address of the machine to which an external subnet sends its traffic.
func checkNotUpstream(subnets []networkdb.Subnet, wanted ...networks.FixedIP) error {
	for _, fixed := range wanted {
		for i := range subnets {
			if fixed.IP.IsValid() && fixed.IP == subnets[i].Gateway {
				return invalid("External IP %s is the same as its subnet's gateway IP.", fixed.IP)
			}
		}
	}
	return nil
}

// SetGateway gives a router its gateway, or changes that. Call Save afterwards. As in Neutron, only an administrator
// chooses the addresses or turns SNAT off, but anybody may repeat what the router has.
func SetGateway(tx *gorm.DB, caller cloud.Caller, router *networkdb.Router, wanted Gateway) error {
	network, subnets, err := externalNetwork(tx, caller, wanted.NetworkID)
	if err := cmp.Or(err, checkNotUpstream(subnets, wanted.FixedIPs...)); err != nil {
		return err
	}
	var port networkdb.Port
	if router.GatewayPortID != "" {
		if port, err = networks.GetPort(tx, networks.Ferry, router.GatewayPortID); err != nil {
			return err
		}
	}
	stays := port.NetworkID == network.ID
	snat := !stays || router.SNAT
	choosesAddresses := len(wanted.FixedIPs) > 0 && (!stays || !hasExactly(&port, subnets, wanted.FixedIPs))
	switch {
	case !caller.Admin() && wanted.SNAT != nil && *wanted.SNAT != snat:
		return networkdb.Forbidden("only an administrator may set enable_snat.")
	case !caller.Admin() && choosesAddresses:
		return networkdb.Forbidden("only an administrator may set external_fixed_ips.")
	case !stays:
		err = moveGateway(tx, caller, router, &network, subnets, wanted.FixedIPs)
	case choosesAddresses:
		err = readdressGateway(tx, caller, router, &port, wanted.FixedIPs)
	}
	router.SNAT = *cmp.Or(wanted.SNAT, &snat)
	return err
}

func hasExactly(port *networkdb.Port, subnets []networkdb.Subnet, wanted []networks.FixedIP) bool {
	left := slices.Clone(port.IPs)
	for _, fixed := range wanted {
		at := slices.IndexFunc(left, func(ip netip.Addr) bool {
			subnet := networks.SubnetWith(subnets, port.NetworkID, ip)
			return cmp.Or(fixed.IP, ip) == ip && subnet != nil && cmp.Or(fixed.SubnetID, subnet.ID) == subnet.ID
		})
		if at < 0 {
			return false
		}
		left = slices.Delete(left, at, at+1)
	}
	return len(left) == 0
}

func moveGateway(
	tx *gorm.DB, caller cloud.Caller, router *networkdb.Router,
	network *networkdb.Network, subnets []networkdb.Subnet, fixedIPs []networks.FixedIP,
) error {
	if len(subnets) == 0 {
		return invalid("Network %s has no subnet, so a router's gateway would have no address there.", network.ID)
	} else if err := ClearGateway(tx, router); err != nil {
		return err
	}
	w, err := wiringOf(tx, router)
	for i := 0; i < len(subnets) && err == nil; i++ {
		err = w.checkRoomFor(&subnets[i])
	}
	if err != nil {
		return err
	}
	// As in Neutron the port belongs to no project, so that the router's owner cannot edit it.
	wanted := networks.NewPort{Port: networkdb.Port{DeviceID: router.ID, DeviceOwner: networkdb.OwnerRouterGateway}}
	if len(fixedIPs) > 0 {
		wanted.FixedIPs = fixedIPs
	}
	port, err := networks.CreatePort(tx, caller, network, wanted)
	router.GatewayPortID = port.ID
	return err
}

func readdressGateway(
	tx *gorm.DB, caller cloud.Caller, router *networkdb.Router, port *networkdb.Port, fixedIPs []networks.FixedIP,
) error {
	err := networks.SetAddresses(tx, caller, port, fixedIPs)
	if err != nil || slices.ContainsFunc(port.IPs, netip.Addr.Is4) {
		return err
	}
	return requireNoFloating(tx, router, "its gateway's IPv4 address")
}

// ClearGateway takes away a router's gateway, if it has one. Call Save afterwards.
func ClearGateway(tx *gorm.DB, router *networkdb.Router) error {
	if router.GatewayPortID == "" {
		return nil
	}
	port, err := networks.GetPort(tx, networks.Ferry, router.GatewayPortID)
	if err := cmp.Or(err, requireNoFloating(tx, router, "its gateway")); err != nil {
		return err
	}
	router.GatewayPortID, router.SNAT = "", false
	return networks.DeletePort(tx, &port)
}

func requireNoFloating(read *gorm.DB, router *networkdb.Router, needed string) error {
	floating, err := db.One[networkdb.FloatingIP](read.Where("router_id = ?", router.ID).Order("ordinal"), nil)
	if floating.ID != "" {
		return networkdb.Conflict("RouterExternalGatewayInUseByFloatingIp",
			"Router %s needs %s for the floating IP %s. Disassociate that first.", router.ID, needed, floating.Address)
	}
	return err
}
