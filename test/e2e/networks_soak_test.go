//go:build soak

package e2e_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/teams"
)

func TestUnderOVNAGuestKeepsItsAddressesThroughAFailoverAndAKilledCloud(t *testing.T) {
	c := startCloud(t, "--hosts", "2", "--network", "ovn", "--split", "--db", mariaDB(t), "--bus", rabbitMQ(t),
		"--set", "failover.enabled=true", "--set", "conductor.service_down_time=15s", "--set", "replication.interval=1s")
	g := teams.NewSite(c.admin, c.dir).NewTeam("red").Create("host1", "10.0.0.11").Await()
	c.run("ferry", "server", "protect", g.Server.ID)
	boots := func() string { return g.Run("cat /data/boots") }

	// Both hosts are gateways, so the router survives whichever it was on.
	switchPID := c.read("run", "vswitchd-host1.pid")
	c.run("ferry", "dev", "fail", "host1", "--dir", c.dir, "--how", "power")
	assert.NoDirExists(t, "/proc/"+switchPID, "the chassis has lost its power too")
	g.Until("it has failed over", func() bool { return g.Server.Host() == "host2" })
	g.Await()
	assert.Equal(t, "2", boots())
	c.run("ferry", "dev", "mend", "host1", "--dir", c.dir)
	g.Until("host1 is a standby again", func() bool { _, err := c.try("ferry", "doctor"); return err == nil })
	c.run("ferry", "server", "unprotect", g.Server.ID)
	g.Does(apitest.MigrateLiveTo("host1"), "ACTIVE")
	assert.Equal(t, "2", boots(), "the mended chassis carries traffic")

	restart := func() {
		c.flags = append(c.flags, "--listen", strings.TrimPrefix(c.admin.URL, "http://"))
		c.start()
	}
	require.NoError(t, syscall.Kill(c.child.PID(), syscall.SIGKILL))
	_ = c.child.Wait()
	restart()
	assert.Equal(t, "2", boots(), "a guest that has outlived its cloud is connected again")
	c.stop()
	restart()
	assert.Equal(t, "3", boots())
}

func TestUnderOVNAProviderVLANIsOnlyWhereItsNetworkIs(t *testing.T) {
	c := startCloud(t, "--hosts", "3", "--network", "ovn")
	in := func(host, script string) string {
		return c.run("nsenter", "--net="+filepath.Join(c.dir, "run", host+".netns"),
			"env", "OVS_RUNDIR="+filepath.Join(c.dir, "run", host+".ovs"), "sh", "-ec", script)
	}
	in("host3", "ovs-vsctl remove Open_vSwitch . external_ids ovn-bridge-mappings")
	team := teams.NewSite(c.admin, c.dir).NewTeam("red")
	tagged := c.admin.Make("network", `"shared": true, "provider:network_type": "vlan",
		"provider:physical_network": "public", "provider:segmentation_id": 100`)
	tagged.NewSubnet("192.168.100.0/24", `, "ip_version": 4`)
	here, there := team.NewPort(tagged, ""), team.NewPort(tagged, "")
	first, second := team.Create("host1", "10.0.0.11", here), team.Create("host2", "10.0.0.12", there)
	first.Await().AwaitLease(here)
	second.Await().AwaitLease(there)
	first.Reaches(there.V4)
	assert.Regexp(t, `\s100\s+`+here.MAC, in("host2", "ovs-appctl fdb/show br-provider"), "its frames bore the tag")

	for _, move := range []string{apitest.MigrateLiveTo("host3"), apitest.MigrateTo("host3")} {
		assert.Contains(t, first.Server.Act(move).Message(), "provider network public")
	}
	first.Does(apitest.MigrateLive, "ACTIVE")
	assert.Equal(t, "host2", first.Server.Host(), "the scheduler passes over host3")
	first.Reaches(there.V4)

	// Without that port the guest may go there, and its router's gateway stays behind.
	first.Member.Do(http.MethodDelete, "servers/"+first.Server.ID+"/os-interface/"+here.ID, "").Want(http.StatusAccepted)
	first.Settles("ACTIVE")
	first.Does(apitest.MigrateLiveTo("host3"), "ACTIVE")
	first.Reaches(first.Gateway())
}
