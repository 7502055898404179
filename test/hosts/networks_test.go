//go:build hosts

package hosts_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/teams"
)

// describeOVN prints what a machine knows of OVN.
var describeOVN = map[bool]string{
	true: `ovn-nbctl show; ovn-sbctl show
		ovn-sbctl --columns=logical_port,chassis,additional_chassis,options list Port_Binding
		tail -n 20 /var/log/ovn/*.log; . ./openrc; ferry doctor`,
	false: `ovs-vsctl show; ovs-appctl dpctl/dump-conntrack; ip -s link
		tail -n 30 /var/log/ovn/*.log /var/log/openvswitch/ovs-vswitchd.log; ferry doctor host`,
}

const (
	forgetOVN = "sed -i /^ovn_nb_/d /etc/ferry/ferry.toml"
	leaveOVN  = `systemctl disable --now ovn-host; ovs-vsctl --if-exists del-br br-public -- --if-exists del-br br-int \
		-- del-ssl -- remove Open_vSwitch . external_ids ovn-remote ovn-bridge-mappings ovn-cms-options
		systemctl disable --now openvswitch-switch`
)

func TestTeamsHaveNetworksOnTheKernelsDatapath(t *testing.T) {
	c := onLocalDisks(t)
	site := &teams.Site{
		T: t, Admin: c.plainAdmin(), Silence: 15 * time.Second, Patience: waitTimeout, Flavor: before.ID,
		Image: c.addImage(string(guest.Network), "network.qcow2"),
	}
	t.Cleanup(func() {
		for _, m := range c.machines {
			if t.Failed() {
				output, _ := m.try("set +e; " + describeOVN[m == c.ctl1])
				t.Logf("OVN on %s:\n%s", m.name, output)
			}
		}
		if t.Failed() && keep != "" {
			return
		}
		c.empty()
		site.RemoveNetworks("lan")
		c.ctl1.run(forgetOVN + "; systemctl disable --now ovn-central; " + restartController)
		for _, host := range c.hosts {
			host.run(leaveOVN)
		}
	})
	if len(site.Admin.Find("network", "name=public", "id")) == 0 {
		c.ctl1.run(forgetOVN)
		c.doc("ovn.md", "ovn-sb-ca.crt").FollowUntil("The MTU")
	} else { // A run that failed has left OVN set up on machines that were kept.
		site.RemoveNetworks("lan", "public")
	}
	for _, host := range c.hosts {
		assert.Contains(t, host.run("ovs-appctl dpctl/show"), "system@ovs-system", "the datapath is the kernel's")
	}
	// libvirt reloads the guest's AppArmor profile before it sends anything, which can take an emulated host longer
	// than a link may be silent.
	c.host1.set("FERRY_LIVE_MIGRATION__STALL_TIMEOUT=2m")
	c.awaitHosts()
	c.healthy()

	step := func(name string, run func()) {
		began := time.Now()
		run()
		t.Logf("%s took %s", name, time.Since(began).Round(time.Second))
	}
	var pair *teams.Pair
	step("booting", func() { pair = site.NewPair(fmt.Sprint(time.Now().Unix())) })
	step("two teams with one range", pair.AreApart)
	step("spoofing", pair.DropSpoofedPackets)
	step("the firewall", pair.Red.AnswersOnlyWhereAllowed)
	step("the live move", func() { pair.Red.KeepsConnectionsThroughALiveMove("host2") })
	(&server{cloud: c, id: pair.Red.Server.ID}).qemu(c.host2)
	c.healthy()
}

// plainAdmin logs in for requests that do not go through Ferry's client.
func (c *cloud) plainAdmin() apitest.User {
	return apitest.Login(c.t, strings.TrimSuffix(os.Getenv("OS_AUTH_URL"), "/identity/v3"), "admin",
		os.Getenv("OS_PASSWORD"))
}

// addImage uploads one of the prepared files as a public image, unless a run on kept machines has done so.
func (c *cloud) addImage(name, fileName string) (id string) {
	if image, err := c.api.Image(ctx, name); err == nil {
		return image.ID
	}
	content, err := os.ReadFile(filepath.Join(os.Getenv("FERRY_TEST_FILES"), fileName))
	require.NoError(c.t, err)
	id, reply := c.plainAdmin().
		Upload(apitest.JSONf(`{"name": %s, "visibility": "public", "disk_format": "qcow2"}`, name), content)
	reply.Want(http.StatusNoContent)
	return id
}
