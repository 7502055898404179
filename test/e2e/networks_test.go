package e2e_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/teams"
)

func TestTeamsAreKeptApartAndTheirConnectionsFollowTheirGuests(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2", "--network", "ovn")
	pair := teams.NewSite(c.admin, c.dir).NewPair("")
	red, blue := pair.Red, pair.Blue
	pair.AreApart()
	pair.DropSpoofedPackets()
	red.AnswersOnlyWhereAllowed()
	red.KeepsConnectionsThroughALiveMove("host2")

	blue.Does(apitest.MigrateTo("host1"), "VERIFY_RESIZE")
	assert.Contains(t, blue.Await().Run("cat /data/boots; ip address"), "2\n1: lo", "it answers after its second boot")
	blue.Does(apitest.Confirm, "ACTIVE")
	c.run("ferry", "doctor")
	c.findsEachFaultOfAChassis("host1")

	// This one process has Ferry's controllers and agents.
	signal := func(signal syscall.Signal) {
		require.NoError(t, syscall.Kill(c.child.PID(), signal))
		for _, name := range []string{"ovn-nb", "ovn-sb", "ovn-northd"} {
			c.signal(name, signal)
		}
	}
	signal(syscall.SIGSTOP)
	defer signal(syscall.SIGCONT)
	red.Reaches(blue.Floating)
	assert.Contains(t, blue.Run("udhcpc -fqn -t 60 -T 1 -i eth0 -s /bin/true"), "lease of "+blue.Port.V4.String())
	require.NoError(t, teams.Echo(red.Dial(guest.EchoPort), red.Patience))
	_, err := red.Outside.Dial(red.Floating, guest.OtherEchoPort, red.Silence)
	assert.True(t, os.IsTimeout(err), "the firewall holds, but: %v", err)
}

// findsEachFaultOfAChassis runs `ferry doctor host` against a real chassis, which it leaves as it was.
func (c *cloud) findsEachFaultOfAChassis(host string) {
	runDir, err := os.Readlink(filepath.Join(c.dir, "run", host+".ovs"))
	require.NoError(c.t, err)
	check := func(mtu string) string {
		output, _ := c.try("ferry", "doctor", "host", "--config", os.DevNull, "--set", "libvirt.ovs_run_dir="+runDir,
			"--set", "libvirt.connection_uri="+c.read("run", host+".uri"), "--set", "images.url="+c.admin.URL+"/image",
			"--set", "compute.state_path="+c.t.TempDir(), "--set", "network.global_physnet_mtu="+mtu)
		return output
	}
	assert.Regexp(c.t, `ok +ovn +the chassis `+host+` is connected .* \[public\]`, check("1500"))
	assert.Regexp(c.t, `(?s)PROBLEM +ovn +the MTU of br-underlay is 1500 but must be 9000.*MTU of br-provider`,
		check("9000"))
}

func TestADevCloudSeedsItsNetworksAndRefusesAnOVNThatCouldNotWork(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--driver", "sim", "--hosts", "1", "--network", "ovn")
	assert.ElementsMatch(t, []string{"private", "public"}, c.admin.Find("network", "", "name"))
	assert.ElementsMatch(t, []string{"network:router_gateway", "network:router_interface"},
		c.admin.Find("port", "", "device_owner"))
	c.stop()
	for cause, flags := range map[string][]string{
		"must be flat or ovn":              {"--network", "vlan"},
		"holds a cloud with --network ovn": {"--driver", "sim"},
		"leave out network.flat": {
			"--network", "ovn", "--set", `network.flat=[{name="a", bridge="b", cidr="10.0.0.0/8"}]`,
		},
	} {
		_, err := process.Output(ferryCommand(t,
			append([]string{"dev", "--dir", c.dir, "--listen", "127.0.0.1:0"}, flags...)...))
		assert.ErrorContains(t, err, cause)
	}
}
