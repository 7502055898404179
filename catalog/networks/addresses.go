package networks

import (
	"cmp"
	"net"
	"net/netip"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// FixedIP asks for an address, for any address of a subnet, or for both.
type FixedIP struct {
	SubnetID string
	IP       netip.Addr
}

// maxFixedIPs is how many addresses may be asked for one port.
const maxFixedIPs = 32

// dealer gives one port its addresses.
type dealer struct {
	tx      *gorm.DB
	caller  cloud.Caller
	network *networkdb.Network
	subnets []networkdb.Subnet
	port    *networkdb.Port
}

func newDealer(tx *gorm.DB, caller cloud.Caller, network *networkdb.Network, port *networkdb.Port) (*dealer, error) {
	subnets, err := SubnetsOf(tx, network.ID)
	return &dealer{tx, caller, network, subnets, port}, err
}

func (d *dealer) addresses() *gorm.DB {
	return d.tx.Model(&serverdb.Address{}).Where("network_id = ?", d.network.ID)
}

// addressRow names the server of a port that dies with it, so that the address outlives the port for as long as the
// guest may run.
func addressRow(port *networkdb.Port, ip netip.Addr) serverdb.Address {
	row := serverdb.Address{NetworkID: port.NetworkID, Number: networkdb.Number(ip), MAC: port.MAC}
	if !port.Kept {
		row.ServerID = port.ServerID
	}
	return row
}

func (d *dealer) take(ip netip.Addr) error {
	d.port.IPs = append(d.port.IPs, ip)
	slices.SortFunc(d.port.IPs, netip.Addr.Compare)
	return d.tx.Create(new(addressRow(d.port, ip))).Error
}

// takeAny gives the port an address of each IP version that the network has, and its automatic ones. A floating
// address is only ever IPv4.
func (d *dealer) takeAny() error {
	for _, version := range []int{4, 6} {
		var choices []*networkdb.Subnet
		for i := range d.subnets {
			if s := &d.subnets[i]; s.Version() == version && !s.Automatic() {
				choices = append(choices, s)
			}
		}
		if len(choices) > 0 {
			if err := d.takeFrom(choices...); err != nil {
				return err
			}
		}
		if d.port.DeviceOwner == networkdb.OwnerFloatingIP {
			return nil
		}
	}
	return d.takeAutomatic(true)
}

// takeAutomatic records the addresses that a guest will give itself, whether or not they were asked for. A router's
// gateway gets them only if it asked for nothing.
func (d *dealer) takeAutomatic(askedForNothing bool) error {
	if d.port.OfService() && (!askedForNothing || d.port.DeviceOwner != networkdb.OwnerRouterGateway) {
		return nil
	}
	for i := range d.subnets {
		if s := &d.subnets[i]; s.Automatic() {
			if err := d.takeExactly(s, eui64(s.CIDR, d.port.MAC)); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeWanted leaves the port with the addresses that are asked for. A request that names only a subnet keeps an
// address that the port has there.
func (d *dealer) takeWanted(wanted []FixedIP) error {
	if len(wanted) > maxFixedIPs {
		return networkdb.Invalid("A port may ask for at most %d fixed IPs, not %d.", maxFixedIPs, len(wanted))
	}
	var named []netip.Addr
	var unnamed []*networkdb.Subnet
	for _, request := range wanted {
		subnet, err := d.subnetFor(request)
		switch {
		case err != nil:
			return err
		case slices.Contains(named, request.IP):
			return networkdb.Invalid("Duplicate IP address '%s'.", request.IP)
		case request.IP.IsValid():
			named = append(named, request.IP)
		case subnet.Automatic():
			named = append(named, eui64(subnet.CIDR, d.port.MAC))
		default:
			unnamed = append(unnamed, subnet)
		}
	}
	unnamed = slices.DeleteFunc(unnamed, func(subnet *networkdb.Subnet) bool {
		for _, ip := range d.port.IPs {
			if subnet.CIDR.Contains(ip) && !slices.Contains(named, ip) {
				named = append(named, ip)
				return true
			}
		}
		return false
	})
	if err := d.keepOnly(named); err != nil {
		return err
	}
	for _, ip := range named {
		if err := d.takeExactly(SubnetWith(d.subnets, d.network.ID, ip), ip); err != nil {
			return err
		}
	}
	for _, subnet := range unnamed {
		if err := d.takeFrom(subnet); err != nil {
			return err
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	return d.takeAutomatic(false)
}

// subnetFor checks a request, and returns its subnet.
func (d *dealer) subnetFor(request FixedIP) (*networkdb.Subnet, error) {
	subnet := SubnetWith(d.subnets, d.network.ID, request.IP)
	if request.SubnetID != "" {
		at := slices.IndexFunc(d.subnets, func(s networkdb.Subnet) bool { return s.ID == request.SubnetID })
		if at < 0 {
			_, err := GetSubnet(d.tx, d.caller, request.SubnetID)
			return nil, cmp.Or(
				err,
				networkdb.Invalid("Subnet %s is not on network %s.", request.SubnetID, label(&d.network.Resource)),
			)
		}
		subnet = &d.subnets[at]
	}
	switch {
	case request.IP.IsValid() && slices.Contains(d.port.IPs, request.IP) && subnet != nil &&
		subnet.CIDR.Contains(request.IP):
		return subnet, nil
	case request.IP.IsValid():
		return subnet, d.checkChoice(subnet, request.IP)
	case subnet == nil:
		return nil, networkdb.Invalid("A fixed IP needs a subnet_id or an ip_address.")
	}
	return subnet, nil
}

// checkChoice refuses an address that the caller may not pick. Anybody may pick from the pool of a network that came
// from network.flat, since that has no owner to ask.
func (d *dealer) checkChoice(subnet *networkdb.Subnet, ip netip.Addr) error {
	name := label(&d.network.Resource)
	owner := d.network.OwnedBy(d.caller) || d.port.OfService()
	switch {
	case (!d.network.UnderOVN() || !owner && d.network.ProjectID == "") && len(d.subnets) > 0:
		if subnet != nil && offers(subnet, ip) {
			return nil
		}
		first, last := span(cmp.Or(subnet, &d.subnets[0]))
		return networkdb.Refuse(fault.Invalid, "InvalidIpForNetwork",
			"Fixed IP %s is not one that network %s offers: those are %s to %s, less its gateway and name servers.",
			ip, name, first, last)
	case subnet == nil:
		return networkdb.Refuse(fault.Invalid, "InvalidIpForNetwork",
			"IP address %s is not a valid IP for any of the subnets on network %s.", ip, name)
	case !isHost(subnet.CIDR, ip):
		return networkdb.Refuse(fault.Invalid, "InvalidIpForSubnet",
			"IP address %s is not a valid IP for the subnet %s.", ip, subnet.CIDR)
	case subnet.Automatic() && !d.port.OfRouter() && ip != eui64(subnet.CIDR, d.port.MAC):
		return networkdb.Invalid(
			"IPv6 address %s cannot be assigned to a port, since the subnet %s has automatic addresses.",
			ip,
			subnet.CIDR,
		)
	case !owner:
		return networkdb.Forbidden("only the owner of network %s may choose an address on it.", name)
	}
	return nil
}

// keepOnly frees the port's other addresses.
func (d *dealer) keepOnly(kept []netip.Addr) error {
	for _, ip := range slices.Clone(d.port.IPs) {
		if slices.Contains(kept, ip) {
			continue
		}
		floating, err := db.One[networkdb.FloatingIP](
			d.tx.Where("port_id = ? AND fixed_address = ?", d.port.ID, ip.String()), nil)
		if floating.ID != "" {
			err = networkdb.Conflict(
				"IpAddressInUse",
				"The floating IP %s leads to %s. Disassociate it first.",
				floating.Address,
				ip,
			)
		}
		if err != nil {
			return err
		}
		if err := d.addresses().Where("number = ?", networkdb.Number(ip)).Delete(&serverdb.Address{}).Error; err != nil {
			return err
		}
		d.port.IPs = slices.DeleteFunc(d.port.IPs, func(other netip.Addr) bool { return other == ip })
	}
	return nil
}

func (d *dealer) takeExactly(subnet *networkdb.Subnet, ip netip.Addr) error {
	if slices.Contains(d.port.IPs, ip) {
		return nil
	}
	row := func() *gorm.DB { return d.addresses().Where("number = ?", networkdb.Number(ip)) }
	if err := reclaim(row()); err != nil {
		return err
	}
	taken, err := hasRow(row())
	if err != nil {
		return err
	} else if taken {
		return networkdb.Conflict(
			"IpAddressAlreadyAllocated",
			"Fixed IP %s is already in use in the subnet %s.",
			ip,
			subnet.CIDR,
		)
	}
	return d.take(ip)
}

// reclaim frees those of a query's addresses that deleted servers had. It skips a server that still has a claim,
// because its guest may still be running on a host that is not answering.
func reclaim(addresses *gorm.DB) error {
	return addresses.
		Where("EXISTS (SELECT 1 FROM servers WHERE servers.id = addresses.server_id AND vm_state = ?)", cloud.Deleted).
		Where("NOT EXISTS (SELECT 1 FROM claims WHERE claims.server_id = addresses.server_id)").
		Delete(&serverdb.Address{}).Error
}

// eui64 is the address that a guest derives from its MAC in a /64, by RFC 4291.
func eui64(prefix netip.Prefix, mac string) netip.Addr {
	bytes := prefix.Addr().As16()
	if m, err := net.ParseMAC(mac); err == nil {
		copy(bytes[8:], []byte{m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
	}
	return netip.AddrFrom16(bytes)
}
