package simcloud_test

import (
	"bytes"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt/sim"
)

func TestInterfacesComeAndGoAndNothingBringsOneBack(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database, oneNetwork, SimulatedOVN)
		net, subnet := c.admin.NewNetwork("inner", "10.1.0.0/24")
		s, kept := c.bootOn("host1", "small", `, "networks": "auto"`), net.NewPort("")
		first := s.Interfaces("port_id")[0]
		has := func(ports ...string) {
			t.Helper()
			assert.Equal(t, ports, s.Interfaces("port_id"))
			assert.Equal(t, ports, c.onDrive(s, "network_data.json").Each("links", "vif_id"))
			c.doctorAgrees()
		}
		backup := backUp(s, "available").Text("id")
		s.Succeeds(s.Snapshot("before"), "ACTIVE")

		s.AskToPlug(`"net_id": "none"`).Refused(404, "could not be found")
		s.AskToPlug(`"net_id": %s, "port_id": %s`, net.ID, kept.ID).Refused(400, "both")
		s.AskToPlug(`"fixed_ips": [{"ip_address": "10.1.0.9"}]`).Refused(400, "needs net_id")
		s.AskToPlug(`"port_id": %s`, first).Refused(409, "in use")
		s.AskToPlug(`"tag": "a/b"`).Refused(400, "slash")
		s.As(c.admin.At("2.48")).AskToPlug(`"tag": "a"`).Refused(400, "2.49")
		s.AskToUnplug(kept.ID).Refused(404, "not attached")
		c.hosts["host1"].fail("PlugNIC", 1)
		s.AskToPlug(`"port_id": %s`, kept.ID).Refused(409, "could not plug")
		assert.Empty(t, kept.Show().Text("device_id"))

		s.Plug(`"port_id": %s`, kept.ID)
		Until(t, "the port is up", func() bool { return s.Interfaces("port_state")[1] == "ACTIVE" })
		assert.Equal(t, "host1", kept.Show().Text("binding:host_id"))
		assert.Equal(t, subnet.ID,
			s.Get("servers/"+s.ID+"/os-interface/"+kept.ID).Text("interfaceAttachment/fixed_ips/0/subnet_id"))
		s.Does(Pause, "PAUSED")
		flat := s.Plug(`"net_id": %s, "fixed_ips": [{"ip_address": "10.0.0.77"}]`, lanID)
		s.AskToUnplug(first).Refused(409, "paused")
		s.Does(Unpause, "ACTIVE")
		s.Unplug(first)
		assert.Equal(t, []string{"fixed 10.0.0.77"}, addressesOf(s, "lan"))
		c.admin.Get(Neutron + "ports/" + first).Want(http.StatusNotFound)

		s.Succeeds(s.RollBack("before", "{}"), "ACTIVE")
		has(kept.ID, flat.ID)
		for _, name := range s.Snapshots().Each("snapshots", "name") {
			s.Succeeds(s.DeleteSnapshot(name), "ACTIVE")
		}
		s.Succeeds(restoreBackup(c.admin, backup, `{}`), "ACTIVE")
		has(kept.ID, flat.ID)
		kept.Set(`"fixed_ips": [{"ip_address": "10.1.0.99"}]`)
		s.Does(Reboot, "ACTIVE")
		assert.Equal(t, "10.1.0.99", c.onDrive(s, "network_data.json").Text("networks/0/ip_address"))
		backup = backUp(s, "available").Text("id")
		restoreBackup(c.admin, backup, JSONf(`{"name": "exposed", "project_id": %s}`, c.newNetOwner("other").ProjectID)).
			Refused(400, "lan, which has no firewall")
		twin := restoredServer(c.admin, restoreBackup(c.admin, backup, `{"name": "twin"}`))
		twin.Settles("ACTIVE")
		assert.Equal(t, []string{net.ID, lanID}, twin.Interfaces("net_id"))
		assert.NotContains(t, twin.Interfaces("port_id"), kept.ID)
		twin.Delete()

		s.Does(Migrate, "VERIFY_RESIZE")
		s.AskToPlug("").Refused(409, "VERIFY_RESIZE")
		s.AskToUnplug(kept.ID).Refused(409, "VERIFY_RESIZE")
		s.Does(Revert, "ACTIVE")
		s.Does(Stop, "SHUTOFF")
		s.Unplug(kept.ID)
		s.Does(Start, "ACTIVE")
		has(flat.ID)
		s.Does(Shelve, "SHELVED_OFFLOADED")
		s.Plug(`"port_id": %s`, kept.ID)
		// The other port is detached while an unshelve waits for the scheduler.
		var once sync.Once
		c.link.edit.Store(new(func(body []byte) []byte {
			if bytes.Contains(body, []byte(wire.SelectHosts)) {
				once.Do(func() { assert.Equal(t, http.StatusAccepted, s.AskToUnplug(flat.ID).Status) })
			}
			return body
		}))
		s.Act(Unshelve).Want(http.StatusConflict)
		s.Does(Unshelve, "ACTIVE")
		has(kept.ID)

		// A standby from before an attach and a detach starts with the ports that the server has now.
		home := s.Host()
		c.protect(s, "")
		last := s.Plug(`"net_id": %s`, net.ID)
		s.Unplug(kept.ID)
		c.loseHost(home)
		s.Succeeds(evacuate(s, false), "ACTIVE")
		assert.Equal(t, []string{last.ID}, c.onDrive(s, "network_data.json").Each("links", "vif_id"))
		c.reviveHost(home)
		c.recovers(t)
	})
}

func TestAGuestThatKeepsAnInterfaceKeepsItsPort(t *testing.T) {
	c := newCloud(t, 1, oneNetwork, SimulatedOVN, "bus.rpc_response_timeout=2m")
	net, _ := c.admin.NewNetwork("inner", "10.1.0.0/24")
	s := c.bootOn("host1", "small", JSONf(`, "networks": [{"uuid": %s}], "metadata": {"sim_hotplug": "greedy"}`, net.ID))
	port := s.Interfaces("port_id")[0]
	mtu := func() int {
		nics, err := sim.NICs(c.hosts["host1"].cfg.Compute.StatePath, s.ID)
		require.NoError(t, err)
		return nics[0].MTU
	}
	startedWith := mtu()
	net.Set(`"mtu": 1300`)
	s.AskToUnplug(port).Want(http.StatusAccepted)
	op := s.Settles("ACTIVE")
	assert.Equal(t, startedWith, mtu(), "the host's record is of the interface that the guest has")
	assert.Equal(t, "undone", op.Text("state"))
	assert.Contains(t, string(op.Body), "did not release")
	assert.Equal(t, []string{port}, s.Interfaces("port_id"))
	c.postServer(c.admin, `, "networks": "auto", "security_groups": [{"name": "default"}]`).Refused(400, "flat bridge")
	s.Does(HardReboot, "ACTIVE")
	assert.Equal(t, 1300, mtu())

	// Clients ask for several at once.
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() { assert.Equal(t, http.StatusOK, s.AskToPlug("").Status) })
	}
	all.Wait()
	for len(s.Interfaces("port_id")) < vm.MaxNICs {
		s.Plug("")
	}
	s.AskToPlug("").Refused(403, "the limit")
	s.Does(Stop, "SHUTOFF")
	s.Unplug(port)
	c.doctorAgrees()
}

func TestTheDoctorFindsInterfacesThatARestoredDatabaseDoesNotKnow(t *testing.T) {
	c := newCloud(t, 1, oneNetwork, SimulatedOVN, `network.ovn_repair_interval="1h"`)
	net, _ := c.admin.NewNetwork("inner", "10.1.0.0/24")
	s, kept := c.bootOn("host1", "small", `, "networks": "auto"`), net.NewPort("")
	first := s.Interfaces("port_id")[0]
	backup := services.Dump(t, c.backends.DB, true)
	s.Plug(`"net_id": %s`, net.ID)
	s.Unplug(first)
	later := c.bootOn("host1", "small", JSONf(`, "networks": [{"port": %s, "tag": "a"}, {"uuid": %s}]`, kept.ID, net.ID))
	ports, addresses := later.Interfaces("port_id"), addressesOf(later, "inner")
	c.stopControllers()
	c.restore(backup)
	s, later = s.As(c.admin), later.As(c.admin)

	found := string(c.runDoctor(`{"repair": true}`).Body)
	assert.Contains(t, found, "which its guest lacks")
	assert.Contains(t, found, "which is none of its ports")
	c.waitUntilIdle()
	assert.Equal(t, []string{first}, s.Interfaces("port_id"), "no report attaches a port")
	assert.Equal(t, ports, later.Interfaces("port_id"))
	assert.Equal(t, addresses, addressesOf(later, "inner"))
	bound, err := db.One[networkdb.Port](c.backends.DB.Read(t.Context()).Where("id = ?", kept.ID), db.ErrNoRow)
	require.NoError(t, err)
	assert.Equal(t, "host1", bound.Host, "the repair gives the guest its traffic back")
	assert.Equal(t, []string{"a", "null"}, later.Interfaces("tag"))
	assert.Equal(t, []string{"default"}, later.Show().Each("security_groups", "name"))
	s.Does(Reboot, "ACTIVE")
	assert.NotContains(t, c.runDoctor(`{}`).Each("findings", "kind"), "interface")
}

func TestAFlatNetworkIsBroughtUnderOVNWithItsAddresses(t *testing.T) {
	c := newCloud(t, 2, oneNetwork, SimulatedOVN)
	boot := func(host, more string) Server { return c.bootOn(host, "small", `, "networks": "auto"`+more) }
	running, stubborn := boot("host1", ""), boot("host1", `, "metadata": {"sim_hotplug": "greedy"}`)
	undecided, offloaded, apart := boot("host1", ""), boot("host1", ""), boot("host2", "")
	lan := Resource{User: c.admin, Kind: "network", ID: lanID}
	unused, backup := lan.NewPort(""), backUp(running, "available").Text("id")
	undecided.Does(Migrate, "VERIFY_RESIZE")
	offloaded.Does(Shelve, "SHELVED_OFFLOADED")
	c.withhold("host2", hosttrait.AnyProvider)
	identities := func() []string {
		return slices.Concat(c.admin.Find("port", "", "id"), c.admin.Find("port", "", "mac_address"),
			c.admin.Find("port", "", "fixed_ips"))
	}
	before := identities()
	convert := func() Reply { return c.admin.Convert("lan", "wire", 120).Want(http.StatusOK).Part("conversion") }
	switchOver := func(s Server) Reply { return s.Switch(s.Interfaces("port_id")[0]) }

	switchOver(running).Refused(409, "not under OVN")
	c.admin.Convert("none", "wire", 0).Refused(404, "No network")
	c.admin.Convert("lan", "wire", 5000).Refused(400, "4094")
	c.admin.Convert("lan", "mistyped", 0).Want(http.StatusOK)
	assert.Len(t, convert().Each("bridged", "port_id"), 5)
	assert.Equal(t, []string{"vlan", "120"}, []string{
		lan.Show().Text("provider:network_type"), lan.Show().Text("provider:segmentation_id"),
	})

	switchOver(running).Want(http.StatusNoContent)
	switchOver(running).Want(http.StatusNoContent)
	c.admin.Convert("lan", "wire", 0).Refused(409, "under OVN already")
	switchOver(offloaded).Want(http.StatusNoContent)
	switchOver(stubborn).Refused(409, "stop the server first")
	switchOver(undecided).Refused(409, "VERIFY_RESIZE")
	switchOver(apart).Refused(409, "provider network")
	assert.ElementsMatch(t, []string{stubborn.ID, undecided.ID, apart.ID}, convert().Each("bridged", "server_id"))
	Resource{
		User: c.admin, Kind: "port", ID: stubborn.Interfaces("port_id")[0],
	}.AskToSet(`"port_security_enabled": true`).
		Refused(400, "bridge")
	c.doctorAgrees()

	stubborn.Does(Stop, "SHUTOFF")
	undecided.Does(Revert, "ACTIVE")
	apart.Does(MigrateLive, "ACTIVE")
	for _, s := range []Server{stubborn, undecided, apart} {
		switchOver(s).Want(http.StatusNoContent)
	}
	running.Succeeds(restoreBackup(c.admin, backup, `{}`), "ACTIVE")
	offloaded.Does(Unshelve, "ACTIVE")
	c.stopControllers()
	c.start(0) // network.flat still names the network.
	assert.Equal(t, before, identities())
	c.bootOn("host1", "small", `, "networks": "auto"`)
	assert.Empty(t, convert().Each("bridged", "port_id"))
	assert.NotContains(t, c.admin.Find("port", "", "port_security_enabled"), "true")
	unused.As(c.admin).Set(`"port_security_enabled": true`)
	c.doctorAgrees()
}
