package invariant

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/sim"
)

// ports checks that the ports, their addresses and what refers to them agree.
func (c *check) ports() error {
	read := c.DB.Read(c.ctx)
	ports, portsErr := networkdb.Ports(read)
	addresses, addressesErr := db.All[serverdb.Address](read)
	var dangling []string
	err := read.Raw("SELECT port_id FROM port_groups WHERE port_id NOT IN (SELECT id FROM ports) UNION " +
		"SELECT port_id FROM floating_ips WHERE port_id <> '' AND port_id NOT IN (SELECT id FROM ports)").
		Scan(&dangling).Error
	for _, id := range dangling {
		c.fail("leftover: a group or a floating address still has the port %s", id)
	}
	held := map[[2]string]bool{}
	for _, port := range ports {
		held[[2]string{port.NetworkID, port.MAC}] = true
		c.portIsWhole(port)
	}
	for _, address := range addresses {
		// A deleted server's addresses stay until they are needed.
		r := c.records[address.ServerID]
		if !held[[2]string{address.NetworkID, address.MAC}] &&
			(address.ServerID == "" || r != nil && r.VMState != cloud.Deleted) {
			c.fail("leftover: no port has the address %s", networkdb.FromNumber(address.Number))
		}
	}
	return cmp.Or(portsErr, addressesErr, err)
}

func (c *check) portIsWhole(port networkdb.Port) {
	nic := port.Device().NIC()
	var told []netip.Addr
	for _, address := range nic.Addresses() {
		told = append(told, address.Address.Addr())
	}
	if !slices.Equal(told, port.IPs) {
		c.fail("ports: %s holds %v, but its guest is told %v", port.ID, port.IPs, told)
	}
	switch r := c.records[port.ServerID]; {
	case port.ServerID == "" && !port.Kept:
		c.fail("leftover: the port %s has outlived its server", port.ID)
	case port.ServerID == "":
	case r == nil || r.VMState == cloud.Deleted || r.ProjectID != port.ProjectID:
		c.fail("ports: %s belongs to %s, which is no server of its project", port.ID, port.ServerID)
	}
}

// guestHasItsPorts looks at simulated guests. The libvirt driver compares a real one with its pin before each move.
func (c *check) guestHasItsPorts(host Host, guest virt.Guest) {
	if r := c.records[guest.ID]; r.Host != host.Host || r.Copy != guest.Copy || host.Compute.Driver != config.DriverSim {
		return
	}
	plugs := func(nics []vm.NIC, err error) (list []string) {
		if err != nil {
			c.fail("cannot check: %v", err)
		}
		for _, nic := range nics {
			list = append(list, nic.PortID(guest.ID)+" on "+cmp.Or(nic.Bridge, "OVN"))
		}
		return list
	}
	has, attached := plugs(sim.NICs(host.StatePath, guest.ID)), plugs(serverdb.NICsOf(c.DB.Read(c.ctx), guest.ID))
	if !slices.Equal(slices.Sorted(slices.Values(has)), slices.Sorted(slices.Values(attached))) {
		c.fail("ports: %s on %s has %v, but %v are attached", guest.ID, host.Host, has, attached)
	}
}
