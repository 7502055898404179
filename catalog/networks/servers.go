package networks

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
)

// isHeld reports whether the guest of a deleted server may still be using a kept port's addresses. Under OVN it cannot,
// since the port is no longer bound to its host.
func isHeld(read *gorm.DB, port *networkdb.Port) (bool, error) {
	if port.LastServerID == "" {
		return false, nil
	}
	return hasRow(read.Table("claims").Where("server_id = ?", port.LastServerID))
}

// checkUnused refuses a port that a server or a router has, or that a guest may still have.
func checkUnused(read *gorm.DB, port *networkdb.Port) error {
	if user := cmp.Or(port.ServerID, port.DeviceID); user != "" {
		return networkdb.Conflict("PortInUse", "Port %s is still in use by %s.", port.ID, user)
	}
	return checkNotHeld(read, port)
}

func checkNotHeld(read *gorm.DB, port *networkdb.Port) error {
	held, err := isHeld(read, port)
	if held {
		return networkdb.Conflict("PortInUse",
			"Port %s is still in use: the guest of the deleted server %s may be running until its host answers.",
			port.ID, port.LastServerID)
	}
	return err
}

// BindPort gives a kept port to a server of its project. It needs the port's IPs filled in.
func BindPort(tx *gorm.DB, port *networkdb.Port, server *serverdb.Server, position int) error {
	if port.ProjectID != server.ProjectID {
		return networkdb.Invalid("Port %s is not usable for server %s, which is in another project.", port.ID, server.ID)
	}
	network, networkErr := GetNetwork(tx, Ferry, port.NetworkID)
	subnets, subnetsErr := SubnetsOf(tx, port.NetworkID)
	twin, err := hasRow(tx.Model(&networkdb.Port{}).Where("server_id = ? AND mac = ?", server.ID, port.MAC))
	if err := cmp.Or(checkUnused(tx, port), networkErr, subnetsErr, err); err != nil {
		return err
	} else if twin {
		return networkdb.Conflict(
			"MacAddressInUse",
			"Server %s already has a port with the MAC address %s.",
			server.ID,
			port.MAC,
		)
	}
	port.Settings = SettingsOf(&network, subnets, port)
	return rebind(tx, port, server.ID, position, "")
}

func rebind(tx *gorm.DB, port *networkdb.Port, serverID string, position int, lastServerID string) error {
	port.ServerID, port.Position, port.LastServerID = serverID, position, lastServerID
	port.Bus, port.Slot, port.DeviceOwner, port.Host, port.NextHost, port.Live, port.Up = "", "", "", "", "", false, false
	return cmp.Or(networkdb.Save(tx, port, "server_id", "position", "last_server_id", "settings",
		"bus", "slot", "device_owner", "host", "next_host", "live", "up"), TouchPort(tx, port))
}

// FreePort takes a port from a server whose guest no longer has it. The port is deleted unless it is kept.
func FreePort(tx *gorm.DB, port *networkdb.Port) error {
	if !port.Kept {
		return DeletePort(tx, port)
	}
	return rebind(tx, port, "", 0, "")
}

// ReleasePorts frees the ports of a server that is being deleted. Its guest may still run, so the addresses stay
// reserved while the server has a claim. It takes networkdb.Lock itself, if it needs to.
func ReleasePorts(tx *gorm.DB, serverID string) error {
	ports, err := db.All[networkdb.Port](tx.Where("server_id = ?", serverID))
	if err == nil && slices.ContainsFunc(ports, func(p networkdb.Port) bool { return p.Kept || p.UnderOVN() }) {
		if err := networkdb.Lock(tx); err != nil {
			return err
		}
		ports, err = db.All[networkdb.Port](tx.Where("server_id = ?", serverID))
	}
	for i := 0; err == nil && i < len(ports); i++ {
		switch port := &ports[i]; {
		case !port.Kept:
			err = deleteRow(tx, port)
		case port.UnderOVN():
			err = rebind(tx, port, "", 0, "")
		default:
			err = rebind(tx, port, "", 0, serverID)
		}
	}
	return err
}
