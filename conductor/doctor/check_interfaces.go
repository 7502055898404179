package doctor

import (
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/wire"
)

// checkInterfaces compares a server's ports with the NICs of the guest's copy. They differ if the database is from
// before an attach, a detach or a switch.
func (chk *checker) checkInterfaces(host *hostView, serverID string, c wire.InventoryCopy) {
	if c.NICs == nil {
		return
	}
	report := func(format, mac string) {
		chk.problem("interface", host.Name, serverID, format, mac).
			advise("a reboot gives the guest the ports that the database has")
	}
	ports := chk.ports[serverID]
	for _, mac := range slices.Sorted(maps.Keys(ports)) {
		if bridge, has := c.NICs[mac]; !has {
			report("has a port with the MAC address %s, which its guest lacks", mac)
		} else if bridge != ports[mac] {
			report("has the interface %s on another bridge than its port names", mac)
		}
	}
	for _, mac := range slices.Sorted(maps.Keys(c.NICs)) {
		if _, has := ports[mac]; !has {
			report("has the interface %s, which is none of its ports, so its address may be given away", mac)
		}
	}
}

// readPorts maps each server's id to what wire.InventoryCopy.NICs should be.
func readPorts(read *gorm.DB) (map[string]map[string]string, error) {
	byServer := map[string]map[string]string{}
	return byServer, db.Each(read.Where("server_id <> ''"), func(port *serverdb.Port) bool {
		if byServer[port.ServerID] == nil {
			byServer[port.ServerID] = map[string]string{}
		}
		byServer[port.ServerID][port.MAC] = port.Settings.Bridge
		return true
	})
}
