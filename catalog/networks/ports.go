package networks

import (
	"cmp"
	"slices"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/secgroups"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
)

// NewPort describes a port to make.
type NewPort struct {
	// Port needs a ProjectID. With a ServerID the port dies with that server, and without one it is kept. An empty ID
	// or MAC is made up. If Groups is nil, a port that has port security gets its project's default group.
	networkdb.Port
	// FixedIPs, if it is nil, asks for an address of each IP version that the network has.
	FixedIPs []FixedIP
	// Security is nil for the network's default. A router's or a floating address's port never has any.
	Security *bool
}

// CreatePort makes a port. That of a router or a floating address is subject to no policy and no quota.
func CreatePort(tx *gorm.DB, caller cloud.Caller, network *networkdb.Network, wanted NewPort) (networkdb.Port, error) {
	port := wanted.Port
	port.NetworkID, port.Kept, port.IPs = network.ID, port.ServerID == "", nil
	port.PortSecurity = *cmp.Or(wanted.Security, &network.PortSecurity) && !port.OfService()
	port.CreatedAt = new(db.Now())
	port.UpdatedAt = port.CreatedAt
	if err := admitPort(tx, caller, network, &port); err != nil {
		return port, err
	}
	if err := identify(tx, caller, network, &port); err != nil {
		return port, err
	}
	d, err := newDealer(tx, caller, network, &port)
	if err != nil {
		return port, err
	}
	if wanted.FixedIPs == nil {
		err = d.takeAny()
	} else {
		err = d.takeWanted(wanted.FixedIPs)
	}
	if err == nil && port.Groups == nil && port.PortSecurity && network.UnderOVN() {
		port.Groups = []string{""}
		port.Groups[0], err = secgroups.DefaultID(tx, port.ProjectID)
	}
	if err := cmp.Or(err, checkFeatures(network, &port)); err != nil {
		return port, err
	}
	port.Settings = SettingsOf(network, d.subnets, &port)
	err = cmp.Or(tx.Create(&port).Error, join(tx, &port), TouchPort(tx, &port))
	return port, err
}

func admitPort(tx *gorm.DB, caller cloud.Caller, network *networkdb.Network, port *networkdb.Port) error {
	name := label(&network.Resource)
	switch {
	case !network.UnderOVN() && port.OfService():
		return notOnBridge(network, "routers and no floating IPs")
	case port.OfService():
		return nil
	case !network.UnderOVN() && network.DefaultRank == 0:
		return networkdb.Invalid("Network %s is no longer in network.flat, so it takes no new ports.", name)
	case !network.Shared && !network.OwnedBy(caller):
		return networkdb.Forbidden(
			"network %s is external and not shared, so only routers and floating IPs can use it.",
			name,
		)
	case len(port.AddressPairs) > 0 && network.UnderOVN() && !network.OwnedBy(caller):
		return onlyOwner(network, "allow address pairs")
	case network.PortSecurity && !port.PortSecurity && !network.OwnedBy(caller):
		return onlyOwner(network, "turn port security off")
	case !network.UnderOVN() && !port.Kept:
		return nil
	}
	return quotas.AdmitNetworking(tx, port.ProjectID, quotas.Ports, 1)
}

// identify gives a new port its MAC and its id.
func identify(tx *gorm.DB, caller cloud.Caller, network *networkdb.Network, port *networkdb.Port) (err error) {
	if port.MAC == "" {
		port.MAC, err = randomMAC(tx)
	} else {
		port.MAC, err = chosenMAC(tx, caller, network, port.MAC)
	}
	if port.ID == "" && port.Kept {
		port.ID = uuid.NewString()
	} else if port.ID == "" {
		port.ID = cloud.PortID(port.ServerID, port.MAC)
	}
	return err
}

// join puts a port that is in no group into those of its Groups.
func join(tx *gorm.DB, port *networkdb.Port) error {
	port.Groups = slices.Compact(slices.Sorted(slices.Values(port.Groups)))
	if err := secgroups.CheckIDs(tx, port.ProjectID, port.Groups); err != nil || len(port.Groups) == 0 {
		return err
	}
	members := make([]networkdb.PortGroup, len(port.Groups))
	for i, id := range port.Groups {
		members[i] = networkdb.PortGroup{PortID: port.ID, GroupID: id}
	}
	return tx.Create(&members).Error
}

func leaveGroups(tx *gorm.DB, port *networkdb.Port) error {
	return tx.Where("port_id = ?", port.ID).Delete(&networkdb.PortGroup{}).Error
}

// TouchPort tells the reconciler of a port that OVN has, and of its router if it is a router's.
func TouchPort(tx *gorm.DB, port *networkdb.Port) error {
	if !port.UnderOVN() || port.DeviceOwner == networkdb.OwnerFloatingIP {
		return nil
	} else if port.OfRouter() {
		if err := networkdb.Touch(tx, networkdb.KindRouter, port.DeviceID); err != nil {
			return err
		}
	}
	return networkdb.Touch(tx, networkdb.KindPort, port.ID)
}

// DeletePort deletes a port, whatever uses it, and frees its addresses. Its floating addresses are disassociated.
func DeletePort(tx *gorm.DB, port *networkdb.Port) error {
	addresses := tx.Model(&serverdb.Address{}).Where("network_id = ? AND mac = ?", port.NetworkID, port.MAC)
	held, err := isHeld(tx, port)
	if held {
		err = addresses.Update("server_id", port.LastServerID).Error
	} else if err == nil {
		err = addresses.Delete(&serverdb.Address{}).Error
	}
	return cmp.Or(err, deleteRow(tx, port))
}

func deleteRow(tx *gorm.DB, port *networkdb.Port) error {
	if err := tx.Delete(port).Error; err != nil || !port.UnderOVN() {
		return err
	}
	return cmp.Or(leaveGroups(tx, port), networkdb.Disassociate(tx, port.ID), TouchPort(tx, port))
}

// SetAddresses gives a port other addresses, with no check of what uses it. It needs the port's IPs filled in.
func SetAddresses(tx *gorm.DB, caller cloud.Caller, port *networkdb.Port, wanted []FixedIP) error {
	network, err := GetNetwork(tx, Ferry, port.NetworkID)
	if err != nil {
		return err
	}
	d, err := newDealer(tx, caller, &network, port)
	if err != nil {
		return err
	}
	if err := d.takeWanted(wanted); err != nil {
		return err
	}
	port.Settings = SettingsOf(&network, d.subnets, port)
	return cmp.Or(networkdb.Save(tx, port, "settings"), TouchPort(tx, port))
}

// SetGroups puts a port into the given groups of its project, and into no others.
func SetGroups(tx *gorm.DB, port *networkdb.Port, groupIDs []string) error {
	network, err := GetNetwork(tx, Ferry, port.NetworkID)
	port.Groups = groupIDs
	if err := cmp.Or(err, checkFeatures(&network, port)); err != nil {
		return err
	}
	return cmp.Or(leaveGroups(tx, port), join(tx, port), networkdb.Save(tx, port), TouchPort(tx, port))
}
