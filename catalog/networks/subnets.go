package networks

import (
	"cmp"
	"net/netip"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
)

const maxSubnets = 100

// DefaultGateway is the gateway of a subnet that names none.
func DefaultGateway(cidr netip.Prefix) netip.Addr { return Hosts(cidr).Start }

// DefaultPools has all of a subnet's addresses but its gateway.
func DefaultPools(cidr netip.Prefix, gateway netip.Addr) (pools []networkdb.Pool) {
	all := Hosts(cidr)
	if !inPool(all, gateway) {
		return []networkdb.Pool{all}
	}
	if gateway != all.Start {
		pools = append(pools, networkdb.Pool{Start: all.Start, End: gateway.Prev()})
	}
	if gateway != all.End {
		pools = append(pools, networkdb.Pool{Start: gateway.Next(), End: all.End})
	}
	return pools
}

// CreateSubnet stores a new subnet. If its addresses are automatic, each guest's port on the network gets one.
func (s *Store) CreateSubnet(tx *gorm.DB, caller cloud.Caller, subnet *networkdb.Subnet) error {
	network, err := GetNetwork(tx, caller, subnet.NetworkID)
	if err := cmp.Or(s.RequireOVN("subnets"), err, CheckEditable(&network)); err != nil {
		return err
	} else if !network.OwnedBy(caller) {
		return onlyOwner(&network, "make a subnet")
	}
	others, err := SubnetsOf(tx, network.ID)
	err = cmp.Or(err, checkSubnet(subnet), checkPools(subnet),
		checkRoomForIPv6(&network, *subnet), checkBeside(subnet, others),
		quotas.AdmitNetworking(tx, subnet.ProjectID, quotas.Subnets, 1))
	if err != nil {
		return err
	}
	if err := cmp.Or(tx.Create(subnet).Error, networkdb.Save(tx, &network)); err != nil {
		return err
	}
	if subnet.Automatic() {
		if err := addAutomatic(tx, &network, subnet); err != nil {
			return err
		}
	}
	return spread(tx, &network)
}

func checkBeside(subnet *networkdb.Subnet, others []networkdb.Subnet) error {
	if len(others) >= maxSubnets {
		return networkdb.Invalid("A network may have at most %d subnets.", maxSubnets)
	}
	for i := range others {
		if others[i].CIDR.Overlaps(subnet.CIDR) {
			return networkdb.Invalid(
				"The cidr %s overlaps with another subnet of the network, %s.",
				subnet.CIDR,
				others[i].CIDR,
			)
		}
	}
	return nil
}

func addAutomatic(tx *gorm.DB, network *networkdb.Network, subnet *networkdb.Subnet) error {
	const perStatement = 500
	ports, err := db.All[networkdb.Port](portsOn(tx, network).Where("device_owner NOT LIKE 'network:%'").
		Select("network_id", "mac", "kept", "server_id"))
	if err != nil || len(ports) == 0 {
		return err
	}
	rows := make([]serverdb.Address, len(ports))
	for i := range ports {
		rows[i] = addressRow(&ports[i], eui64(subnet.CIDR, ports[i].MAC))
	}
	return tx.CreateInBatches(rows, perStatement).Error
}

// UpdateSubnet stores a subnet that has been changed from was. Addresses that its pools no longer have stay in use.
func UpdateSubnet(tx *gorm.DB, was, subnet *networkdb.Subnet) error {
	network, err := GetNetwork(tx, Ferry, subnet.NetworkID)
	if err := cmp.Or(err, checkSubnet(subnet)); err != nil {
		return err
	}
	// A pool that came from network.flat may have the gateway in it, which must not stand in the way of other changes.
	if was.Gateway != subnet.Gateway || !slices.Equal(was.Pools, subnet.Pools) {
		if err := checkPools(subnet); err != nil {
			return err
		}
	}
	if was.Gateway.IsValid() && was.Gateway != subnet.Gateway {
		holder, err := db.One[networkdb.Port](holders(tx, &network, was.Gateway, was.Gateway), nil)
		if holder.OfRouter() {
			err = networkdb.Conflict(
				"GatewayIpInUse",
				"The gateway %s is in use by port %s of a router.",
				was.Gateway,
				holder.ID,
			)
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(networkdb.Save(tx, subnet, "gateway", "pools", "dns", "routes", "dhcp"), spread(tx, &network))
}

// holders finds the ports that have an address in a range.
func holders(read *gorm.DB, network *networkdb.Network, first, last netip.Addr) *gorm.DB {
	d := dealer{tx: read, network: network}
	return portsOn(read, network).Where("mac IN (?)", d.between(first, last).Select("mac"))
}

// DeleteSubnet deletes a subnet in which no port has an address, other than an automatic one.
func DeleteSubnet(tx *gorm.DB, subnet *networkdb.Subnet) error {
	network, err := GetNetwork(tx, Ferry, subnet.NetworkID)
	if err != nil {
		return err
	}
	all := Hosts(subnet.CIDR)
	users := holders(tx, &network, all.Start, all.End)
	if subnet.Automatic() {
		users = users.Where("device_owner LIKE 'network:%'")
	}
	user, err := db.One[networkdb.Port](users, nil)
	if user.ID != "" {
		err = networkdb.Conflict("SubnetInUse", "One or more ports have an IP allocation from the subnet %s, such as %s.",
			label(&subnet.Resource), user.ID)
	}
	if err != nil {
		return err
	}
	d := dealer{tx: tx, network: &network}
	return cmp.Or(d.between(all.Start, all.End).Delete(&serverdb.Address{}).Error, tx.Delete(subnet).Error,
		networkdb.Save(tx, &network), spread(tx, &network))
}
