package routers

import (
	"net/netip"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/db/networkdb"
)

// wiring is a router's ports, and all the subnets of their networks.
type wiring struct {
	ports   []networkdb.Port
	subnets []networkdb.Subnet
}

// link is one address of a router.
type link struct {
	port   *networkdb.Port
	ip     netip.Addr
	subnet *networkdb.Subnet
}

func (l link) isGateway() bool { return l.port.DeviceOwner == networkdb.OwnerRouterGateway }

func wiringOf(read *gorm.DB, router *networkdb.Router) (w wiring, err error) {
	w.ports, err = networkdb.Ports(read.Where("device_id = ? AND device_owner IN ?",
		router.ID, []string{networkdb.OwnerRouterInterface, networkdb.OwnerRouterGateway}).Order("id"))
	if err != nil {
		return w, err
	}
	networkIDs := make([]string, len(w.ports))
	for i := range w.ports {
		networkIDs[i] = w.ports[i].NetworkID
	}
	w.subnets, err = networks.SubnetsOf(read, networkIDs...)
	return w, err
}

// find returns the first link that passes a test.
func (w wiring) find(test func(link) bool) (link, bool) {
	for i := range w.ports {
		for _, ip := range w.ports[i].IPs {
			l := link{&w.ports[i], ip, networks.SubnetWith(w.subnets, w.ports[i].NetworkID, ip)}
			if l.subnet != nil && test(l) {
				return l, true
			}
		}
	}
	return link{}, false
}

// linkTo returns the link whose subnet has an address.
func (w wiring) linkTo(ip netip.Addr) (link, bool) {
	return w.find(func(l link) bool { return l.subnet.CIDR.Contains(ip) })
}

// checkRoomFor refuses a subnet that the router could not tell from one that it has. Every subnet of the gateway's
// network counts, because a floating address may come from any of them.
func (w wiring) checkRoomFor(subnet *networkdb.Subnet) error {
	for i := range w.subnets {
		other := &w.subnets[i]
		if !other.CIDR.Overlaps(subnet.CIDR) {
			continue
		}
		_, attached := w.find(func(l link) bool {
			return l.subnet == other || l.isGateway() && l.port.NetworkID == other.NetworkID
		})
		if attached && other.ID == subnet.ID {
			return invalid("Router already has a port on subnet %s.", subnet.ID)
		} else if attached {
			return invalid("Cidr %s of subnet %s overlaps with cidr %s of subnet %s, which the router has already.",
				subnet.CIDR, subnet.ID, other.CIDR, other.ID)
		}
	}
	return nil
}
