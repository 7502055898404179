//go:build soak

// This test plugs interfaces into a real guest and out again, and brings its flat network under OVN.
package interfaces_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
	"github.com/ferry/ferry/test/teams"
)

func TestMain(m *testing.M) { bridged.Main(m, guest.Records) }

// wireScript gives a host two cables to one switch: for the flat network's bridge, and for OVN's provider bridge.
const wireScript = `outside() { nsenter --net="$0/outside.netns" "$@"; }
host=$1
inside() { nsenter --net="$0/$host.netns" "$@"; }
if outside ip link add lan up type bridge; then
	outside ip address add 198.19.0.1/15 dev lan
fi
for cable in flat ovn; do
	outside ip link add $cable-$host type veth peer name $cable netns "$0/$host.netns"
	outside ethtool -K $cable-$host tx off
	outside ip link set $cable-$host master lan up
	inside ip link set $cable arp off up
done
inside ip link add ` + bridged.Bridge + ` up type bridge
inside ip link set flat master ` + bridged.Bridge + `
OVS_RUNDIR="$0/$host.ovs" ovs-vsctl add-br br-lan -- set Bridge br-lan datapath_type=netdev -- add-port br-lan ovn \
	-- set Open_vSwitch . 'external_ids:ovn-bridge-mappings="public:br-provider,wire:br-lan"'`

// startCloud returns a cloud with both OVN and the flat network "lan". `ferry dev` has no setting for that, since its
// chassis have no bridge until they are wired here.
func startCloud(t *testing.T) *bridged.Cloud {
	c := bridged.Start(t, "../../../bin/ferry", "--network", "ovn", "--set", "network.flat=[]")
	database, err := db.Open(t.Context(), "sqlite://"+c.Path("ferry.db"))
	require.NoError(t, err)
	defer func() { _ = database.Close() }()
	for _, host := range []string{"host1", "host2"} {
		c.Run("sh", "-ec", wireScript, c.Path("run"), host)
		apitest.Until(t, host+" offers the provider network", func() bool {
			row, err := hosts.Get(database.Read(t.Context()), host)
			return err == nil && row.Facts.Has(hosttrait.Provider.Of("wire"))
		})
	}
	settings := config.Default().Network
	settings.Flat = []config.FlatNetwork{
		{Name: "lan", Bridge: bridged.Bridge, CIDR: netip.MustParsePrefix("198.18.0.0/16")},
	}
	require.NoError(t, networks.AddFlat(t.Context(), database, settings))
	return c
}

func TestAGuestKeepsItsAddressThroughPlugsMovesAndAConversion(t *testing.T) {
	c := startCloud(t)
	c.Admin.NewFlavor("tuned", `"vcpus": 2, "ram": 128, "disk": 8`)
	c.Admin.Post("flavors/tuned/os-extra_specs",
		`{"extra_specs": {"hw:vif_multiqueue_enabled": "true"}}`).Want(http.StatusOK)
	s := c.BootAs(guest.Records, "tuned")
	address, first := bridged.Address(s), s.Interfaces("port_id")[0]
	answers := func(when string) {
		apitest.Until(t, "the guest answers "+when, func() bool {
			conn, err := teams.Outside(c.Path("run", "outside.netns")).Dial(address, 7, time.Second)
			if err != nil {
				return false
			}
			defer func() { _ = conn.Close() }()
			return teams.Echo(conn, 5*time.Second) == nil
		})
	}
	running := func() []libvirtxml.DomainInterface {
		domain, err := domainxml.Parse(c.Virsh(s.Host(), "dumpxml", s.ID))
		require.NoError(t, err)
		return domain.Devices.Interfaces
	}
	plugs := func() (list []string) {
		for _, nic := range running() {
			assert.EqualValues(t, 2, nic.Driver.Queues)
			list = append(list,
				fmt.Sprintf("%s on %s in slot %d", nic.MAC.Address, domainxml.BridgeOf(&nic), *nic.Address.PCI.Slot))
		}
		return list
	}
	answers("on the bridge")

	flat := s.Plug(`"net_id": %s`, networks.FlatID("lan"))
	overlay := s.Plug(`"net_id": %s`, c.Admin.Find("network", "name=private", "id")[0])
	apitest.Until(t, "OVN has the port up", func() bool { return overlay.Show().Text("status") == "ACTIVE" })
	plugged := plugs()
	require.Len(t, plugged, 3)
	assert.EqualValues(t, 1442, running()[2].MTU.Size)
	s.Does(apitest.MigrateLive, "ACTIVE")
	assert.Equal(t, plugged, plugs())
	s.Unplug(flat.ID)
	plugged = slices.Delete(plugged, 1, 2)
	s.Does(apitest.MigrateLive, "ACTIVE")
	assert.Equal(t, plugged, plugs())
	answers("after two moves")

	// Not every libvirt can take a running guest's interface into Open vSwitch.
	convert := func() string {
		return c.Run("sh", "-c",
			`. "$0"; ../../../bin/ferry network convert lan --physical-network wire 2>&1; echo "status $?"`,
			c.Path("openrc"))
	}
	output := convert()
	t.Log(output)
	answers("after the conversion")
	if !strings.HasSuffix(output, "status 0") {
		require.Contains(t, strings.Join(strings.Fields(output), " "), "stop the server first")
		assert.Equal(t, plugged, plugs())
		s.Does(apitest.Stop, "SHUTOFF")
		require.Regexp(t, `(?s)switched.*status 0$`, convert())
		s.Does(apitest.Start, "ACTIVE")
	}
	answers("under OVN")
	plugged[0] = strings.Replace(plugged[0], bridged.Bridge, domainxml.IntegrationBridge, 1)
	assert.Equal(t, plugged, plugs())
	assert.Equal(t, []string{first, overlay.ID}, s.Interfaces("port_id"))
	s.Does(apitest.MigrateLive, "ACTIVE")
	answers("after a move under OVN")
	s.Unplug(overlay.ID)
	assert.Equal(t, plugged[:1], plugs())
	c.Ferry("doctor")
}
