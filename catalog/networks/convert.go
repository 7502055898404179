package networks

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/fault"
)

// Convert turns a network of network.flat into a provider network with the same ids and addresses. Its ports stay on
// the bridge. It may be called again, and then changes the provider network only while no guest runs on that.
func Convert(tx *gorm.DB, nameOrID, physicalNetwork string, vlan int) (networkdb.Network, error) {
	network, err := db.One[networkdb.Network](
		tx.Where("project_id = '' AND (id = ? OR name = ?)", nameOrID, nameOrID),
		fault.New(fault.NotFound, "No network that came from network.flat has the name or the id %s.", nameOrID))
	if err != nil {
		return network, err
	} else if network.UnderOVN() && network.PhysicalNetwork == physicalNetwork && network.VLAN == vlan {
		return network, nil
	}
	ports, err := db.All[networkdb.Port](tx.Select("settings").
		Where("network_id = ? AND server_id IN (SELECT id FROM servers WHERE running)", network.ID))
	if err != nil {
		return network, err
	} else if slices.ContainsFunc(ports, func(p networkdb.Port) bool { return p.UnderOVN() }) {
		return network, fault.New(fault.Conflict, "Network %s is under OVN already, on the physical network %s with the "+
			"VLAN %d. To change that, first stop the servers that have been switched.",
			network.Name, network.PhysicalNetwork, network.VLAN)
	}
	network.Bridge, network.PhysicalNetwork, network.VLAN, network.Type = "", physicalNetwork, vlan, networkdb.Flat
	if vlan != 0 {
		network.Type = networkdb.VLAN
	}
	if err := ValidateSegment(tx, &network); err != nil {
		return network, err
	}
	return network, cmp.Or(networkdb.Save(tx, &network, "bridge", "physical_network", "vlan", "type"),
		spread(tx, &network))
}

// SettingsUnderOVN returns what a port of a converted network has once it has left the bridge. It needs the port's IPs
// filled in.
func SettingsUnderOVN(read *gorm.DB, port networkdb.Port) (serverdb.PortSettings, error) {
	network, networkErr := GetNetwork(read, Ferry, port.NetworkID)
	subnets, err := SubnetsOf(read, port.NetworkID)
	if err = cmp.Or(networkErr, err); err == nil && !network.UnderOVN() {
		err = fault.New(fault.Conflict, "Network %s is not under OVN. Run `ferry network convert` first.", network.Name)
	}
	port.Settings.Bridge = ""
	return SettingsOf(&network, subnets, &port), err
}

// LeaveBridge records that a port of a converted network is under OVN, and bound to a host or to none.
func LeaveBridge(tx *gorm.DB, port *networkdb.Port, host string) (err error) {
	if port.Settings, err = SettingsUnderOVN(tx, *port); err != nil {
		return err
	}
	port.Host = host
	return cmp.Or(networkdb.Save(tx, port, "settings", "host"), TouchPort(tx, port))
}
