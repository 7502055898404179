package networks

import (
	"net/netip"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
)

// NICs turns ports into NICs by adding their networks' settings.
func (c Catalog) NICs(ports []cloud.Port) (nics []vm.NIC, err error) {
	for _, port := range ports {
		n, err := c.Get(port.NetworkID)
		if err != nil {
			return nil, err
		}
		nics = append(nics, vm.NIC{
			NetworkID: n.ID,
			Bridge:    n.Bridge,
			MAC:       port.MAC,
			Address:   netip.PrefixFrom(port.IP, n.CIDR.Bits()),
			Gateway:   n.Gateway,
			DNS:       n.DNS,
		})
	}
	return nics, nil
}

// RestorePorts is the inverse of NICs. It records the addresses of a guest that already uses them, but whose
// records have been lost.
func (c Catalog) RestorePorts(tx *gorm.DB, serverID string, nics []vm.NIC) (ports []cloud.Port, err error) {
	if err := db.Lock(tx, addressLock); err != nil {
		return nil, err
	}
	for _, nic := range nics {
		n, err := c.Get(nic.NetworkID)
		if err != nil {
			return nil, fault.New(fault.Conflict, "Server %s is on bridge %s, in a network that network.flat no longer has.",
				serverID, nic.Bridge)
		}
		port := cloud.Port{NetworkID: n.ID, Network: n.Name, IP: nic.Address.Addr(), MAC: nic.MAC}
		if err := n.reclaim(tx); err != nil {
			return nil, err
		}
		holder, err := db.One[serverdb.Address](tx.Where("network_id = ? AND number = ?", n.ID, number(port.IP)), nil)
		if holder.ServerID != "" {
			err = fault.New(
				fault.Conflict,
				"Server %s has the address %s, which is recorded for server %s. If that one is gone, delete it, and repair again.",
				serverID,
				port.IP,
				holder.ServerID,
			)
		}
		if err != nil {
			return nil, err
		}
		if err := record(tx, serverID, port); err != nil {
			return nil, err
		}
		ports = append(ports, port)
	}
	return ports, nil
}
