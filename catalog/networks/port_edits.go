package networks

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
)

// CheckDevice refuses what a user may not say of a port: that it is a server's or a router's, or is on an unknown host.
// was is the zero port for a new one.
func CheckDevice(read *gorm.DB, was, port *networkdb.Port) error {
	changed := was.DeviceID != port.DeviceID || was.DeviceOwner != port.DeviceOwner
	switch {
	case (changed || was.Host != port.Host) && (was.ServerID != "" || was.OfService()):
		return networkdb.Conflict("PortBound", "Port %s belongs to %s, which decides its device_id, device_owner and host.",
			was.ID, cmp.Or(was.ServerID, was.DeviceID))
	case changed && strings.HasPrefix(strings.ToLower(port.DeviceOwner), "network:"):
		return networkdb.Invalid("The device_owner %s is for the ports that Ferry makes by itself.", port.DeviceOwner)
	}
	refusals := []error{
		cloud.CheckText("device_id", port.DeviceID, cloud.MaxNameLength),
		cloud.CheckText("device_owner", port.DeviceOwner, cloud.MaxNameLength),
	}
	if changed && port.DeviceID != "" {
		for _, table := range []string{"routers", "servers", "floating_ips"} {
			refusals = append(refusals, refuseIfAny(read.Table(table).Where("id = ?", port.DeviceID),
				networkdb.Conflict("DeviceIDNotOwnedByTenant",
					"Setting device_id does not attach a port. Attach it to the server, or add it to the router.")))
		}
	}
	if port.Host != was.Host && port.Host != "" {
		known, err := hasRow(read.Table("hosts").Where("name = ?", port.Host))
		if !known {
			refusals = append(refusals, err, networkdb.Invalid("The binding:host_id %s is not a host.", port.Host))
		}
	}
	return cmp.Or(refusals...)
}

// UpdatePort stores a port that a user has changed from was. If wanted is nil, the port keeps its addresses.
func UpdatePort(tx *gorm.DB, caller cloud.Caller, was, port *networkdb.Port, wanted []FixedIP) error {
	network, err := GetNetwork(tx, Ferry, port.NetworkID)
	if err := cmp.Or(err, CheckDevice(tx, was, port), checkEdit(caller, &network, was, port)); err != nil {
		return err
	}
	d, err := newDealer(tx, caller, &network, port)
	if err != nil {
		return err
	}
	port.IPs = slices.Clone(port.IPs)
	if err := d.changeMAC(was); err != nil {
		return err
	}
	if wanted != nil {
		if err := d.takeWanted(wanted); err != nil {
			return err
		}
	}
	if !slices.Equal(was.IPs, port.IPs) {
		port.Settings = SettingsOf(&network, d.subnets, port)
		err = d.checkNewAddresses(was)
	}
	if err := cmp.Or(err, checkFeatures(&network, port), checkNewPairs(caller, &network, was, port)); err != nil {
		return err
	}
	if !slices.Equal(was.Groups, port.Groups) {
		err = cmp.Or(leaveGroups(tx, port), join(tx, port))
	}
	port.Up = port.Up && port.Host == was.Host
	return cmp.Or(err, networkdb.Save(tx, port, "mac", "settings", "disabled", "port_security", "address_pairs",
		"dhcp_options", "device_id", "device_owner", "host", "up"), TouchPort(tx, port))
}

func checkEdit(caller cloud.Caller, network *networkdb.Network, was, port *networkdb.Port) error {
	switch {
	case port.DeviceOwner == networkdb.OwnerFloatingIP && port.Disabled:
		return networkdb.Invalid("Port %s only holds a floating IP's address, so it cannot be disabled.", port.ID)
	case !was.PortSecurity || port.PortSecurity:
	case !network.OwnedBy(caller) && network.PortSecurity:
		return onlyOwner(network, "turn port security off")
	case len(port.Groups) > 0:
		return networkdb.Conflict("PortSecurityPortHasSecurityGroup",
			"Port %s is in security groups. Take it out of them to turn its port security off.", port.ID)
	}
	return nil
}

// checkNewPairs lets anybody keep or drop the pairs that the network's owner allowed.
func checkNewPairs(caller cloud.Caller, network *networkdb.Network, was, port *networkdb.Port) error {
	added := func(pair networkdb.AddressPair) bool { return !slices.Contains(was.AddressPairs, pair) }
	if !network.OwnedBy(caller) && slices.ContainsFunc(port.AddressPairs, added) {
		return onlyOwner(network, "allow address pairs")
	}
	return nil
}

// changeMAC moves the port's addresses to its new MAC, and derives the automatic ones again.
func (d *dealer) changeMAC(was *networkdb.Port) (err error) {
	port := d.port
	if port.MAC, err = ParseMAC(port.MAC); err != nil || port.MAC == was.MAC {
		return err
	} else if was.ServerID != "" || was.OfService() {
		return networkdb.Conflict("PortBound", "Port %s is in use, so its MAC address cannot change.", port.ID)
	}
	_, err = chosenMAC(d.tx, d.caller, d.network, port.MAC)
	if err := cmp.Or(err, checkNotHeld(d.tx, was)); err != nil {
		return err
	}
	if err := d.addresses().Where("mac = ?", was.MAC).Update("mac", port.MAC).Error; err != nil {
		return err
	}
	fixed := slices.DeleteFunc(slices.Clone(port.IPs), func(ip netip.Addr) bool {
		subnet := SubnetWith(d.subnets, port.NetworkID, ip)
		return subnet != nil && subnet.Automatic()
	})
	return cmp.Or(d.keepOnly(fixed), d.takeAutomatic(false))
}

func (d *dealer) checkNewAddresses(was *networkdb.Port) error {
	sameSubnet := func(a, b netip.Addr) bool {
		return SubnetWith(d.subnets, was.NetworkID, a) == SubnetWith(d.subnets, was.NetworkID, b)
	}
	switch {
	case was.DeviceOwner == networkdb.OwnerFloatingIP:
		return networkdb.Conflict("ServicePortInUse", "Port %s holds the address of floating IP %s, which cannot change.",
			was.ID, was.DeviceID)
	case was.OfRouter() && !slices.EqualFunc(was.IPs, d.port.IPs, sameSubnet):
		return networkdb.Conflict("ServicePortInUse", "Port %s belongs to router %s, so it must keep its subnets.",
			was.ID, was.DeviceID)
	case was.OfRouter() && !d.network.OwnedBy(d.caller):
		return onlyOwner(d.network, "choose an address")
	case !was.UnderOVN() && was.ServerID != "":
		return networkdb.Conflict("PortInUse",
			"Port %s is on a flat bridge, where nothing would take its old address from the guest. Detach it first.", was.ID)
	}
	return checkNotHeld(d.tx, was)
}

// RemovePort deletes a port for a user. One that a server, a router or a floating address has must go through that.
func RemovePort(tx *gorm.DB, port *networkdb.Port) error {
	if port.OfService() {
		return networkdb.Conflict(
			"ServicePortInUse",
			"Port %s cannot be deleted directly, because it has the device owner %s.",
			port.ID,
			port.DeviceOwner,
		)
	} else if port.ServerID != "" {
		return networkdb.Conflict("PortInUse", "Port %s is attached to server %s. Detach it, or delete the server.",
			port.ID, port.ServerID)
	}
	return DeletePort(tx, port)
}
