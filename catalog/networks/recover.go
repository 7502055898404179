package networks

import (
	"cmp"
	"net/netip"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/secgroups"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
)

// RecoverPorts records the ports of a guest that already uses them, but whose server the database has lost. It takes
// networkdb.Lock itself. A port that has to be made again gets its network's port security and the default group.
func RecoverPorts(tx *gorm.DB, server *serverdb.Server, nics []vm.NIC) error {
	err := networkdb.Lock(tx)
	for i := 0; err == nil && i < len(nics); i++ {
		err = recoverPort(tx, server, nics[i], i)
	}
	return err
}

func recoverPort(tx *gorm.DB, server *serverdb.Server, nic vm.NIC, position int) error {
	network, err := GetNetwork(tx, Ferry, nic.NetworkID)
	switch {
	case fault.Is(err, fault.NotFound) && !nic.UnderOVN():
		return fault.New(fault.Conflict, "Server %s is on bridge %s, in a network that network.flat no longer has.",
			server.ID, nic.Bridge)
	case fault.Is(err, fault.NotFound):
		return fault.New(fault.Conflict, "Server %s is on network %s, which the database does not have.",
			server.ID, nic.NetworkID)
	case err != nil:
		return err
	case nic.UnderOVN() && !network.UnderOVN():
		return fault.New(fault.Conflict,
			"Server %s is under OVN on network %s. Run `ferry network convert` for that, and repair again.",
			server.ID, network.Name)
	}
	port, err := GetPort(tx, Ferry, nic.PortID(server.ID))
	if fault.Is(err, fault.NotFound) {
		err = remakePort(tx, &network, server, nic, position)
	} else if err == nil {
		port.Settings.Bridge = nic.Bridge
		err = BindPort(tx, &port, server, position)
	}
	if err != nil {
		return err
	}
	return tx.Model(&serverdb.Port{ID: nic.PortID(server.ID)}).Update("device_tag", nic.Tag).Error
}

func remakePort(
	tx *gorm.DB, network *networkdb.Network, server *serverdb.Server, nic vm.NIC, position int,
) (err error) {
	port := networkdb.Port{
		Resource: networkdb.NewResource(server.ProjectID), NetworkID: network.ID, MAC: nic.MAC,
		Settings: serverdb.SettingsOf(nic), Kept: nic.ID != "", PortSecurity: network.PortSecurity && nic.UnderOVN(),
		ServerID: server.ID, Position: position,
	}
	port.ID = nic.PortID(server.ID)
	d := &dealer{tx: tx, network: network, port: &port}
	for _, address := range nic.Addresses() {
		if err := d.retake(address.Address.Addr()); err != nil {
			return err
		}
	}
	if port.PortSecurity {
		port.Groups = []string{""}
		if port.Groups[0], err = secgroups.DefaultID(tx, port.ProjectID); err != nil {
			return err
		}
	}
	return cmp.Or(tx.Create(&port).Error, join(tx, &port), TouchPort(tx, &port))
}

// retake records an address that the port's guest has, whether or not a subnet still offers it.
func (d *dealer) retake(ip netip.Addr) error {
	row := func() *gorm.DB { return d.addresses().Where("number = ?", networkdb.Number(ip)) }
	if err := reclaim(row()); err != nil {
		return err
	}
	holder, err := db.One[serverdb.Address](row(), nil)
	if err != nil {
		return err
	} else if holder.MAC == "" {
		return d.take(ip)
	}
	whom := "the port with the MAC address " + holder.MAC
	if holder.ServerID != "" {
		whom = "server " + holder.ServerID
	}
	return fault.New(fault.Conflict,
		"Server %s has the address %s, which is recorded for %s. If that one is gone, delete it, and repair again.",
		d.port.ServerID, ip, whom)
}
