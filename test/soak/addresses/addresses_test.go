//go:build soak

// This test shows with real guests what becomes of a port that no server has.
package addresses_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
	"github.com/ferry/ferry/test/teams"
)

func TestMain(m *testing.M) { bridged.Main(m, guest.Network) }

func TestAPortOnNoHostIsClaimedByNoneAndItsAddressCanBeShared(t *testing.T) {
	c := bridged.Start(t, "../../../bin/ferry", "--network", "ovn", "--set", "network.flat=[]")
	team := teams.NewSite(c.Admin, c.Path()).NewTeam("red")
	guests := []*teams.Guest{team.Create("host1", "10.0.0.11"), team.Create("host2", "10.0.0.12")}
	shared := team.NewPort(team.Network, "")

	ovn := func(program, database string, args ...string) string {
		return c.Run(program, append([]string{"--timeout=60", "--db=unix:" + c.Path(database)}, args...)...)
	}
	claimed := func() bool {
		ovn("ovn-nbctl", "ovn/nb.sock", "--wait=hv", "sync")
		return ovn("ovn-sbctl", "ovn/sb.sock", "--bare", "--columns=chassis", "find", "Port_Binding",
			`logical_port="`+shared.ID+`"`) != ""
	}
	ovn("ovs-vsctl", "run/host1.ovs/db.sock", "add-port", "br-int", "stray", "--",
		"set", "Interface", "stray", "type=internal", "external_ids:iface-id="+shared.ID)
	shared.As(team.Operator).Set(`"binding:host_id": "host1"`)
	team.Until("the port is claimed", claimed)
	shared.As(team.Operator).Set(`"binding:host_id": ""`)
	team.Until("the port is let go", func() bool { return !claimed() })

	// Each guest takes the address in turn and announces it, as keepalived does.
	floating := team.Member.Make("floatingip", apitest.JSONf(`"floating_network_id": %s, "port_id": %s`,
		team.Member.Find("network", "name=public", "id")[0], shared.ID))
	address := netip.MustParseAddr(floating.Show().Text("floating_ip_address"))
	for _, g := range guests {
		g.Port.Set(apitest.JSONf(`"allowed_address_pairs": [{"ip_address": %s}]`, shared.V4))
		g.Await()
	}
	for _, g := range append(guests, guests[0]) {
		g.Run("ip address add %s/32 dev eth0 && arping -U -c 2 -I eth0 %[1]s", shared.V4)
		team.Until("the floating address leads to "+g.Port.MAC, func() bool {
			conn, err := team.Outside.Dial(address, guest.ShellPort, team.Silence)
			if err != nil {
				return false
			}
			link, _, _ := guest.Run(conn, "ip link show eth0")
			return strings.Contains(link, g.Port.MAC)
		})
		g.Run("ip address delete %s/32 dev eth0", shared.V4)
	}
	assert.False(t, claimed())
}
