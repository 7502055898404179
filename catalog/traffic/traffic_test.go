package traffic

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

var ip = netip.MustParseAddr

func owned(project, id string) networkdb.Resource {
	return networkdb.Resource{ID: id, Name: id, ProjectID: project}
}

func port(project, id, network, address string, groups ...string) networkdb.Port {
	return networkdb.Port{
		Resource: owned(project, id), NetworkID: network, ServerID: id, IPs: []netip.Addr{ip(address)}, Groups: groups,
		PortSecurity: true, Up: true,
	}
}

func routerPort(id, owner, network, address string) networkdb.Port {
	p := port("shop", id, network, address)
	p.ServerID, p.DeviceID, p.DeviceOwner = "", "edge", owner
	return p
}

func subnet(network, cidr string) networkdb.Subnet {
	prefix := netip.MustParsePrefix(cidr)
	return networkdb.Subnet{NetworkID: network, CIDR: prefix, Gateway: prefix.Addr().Next()}
}

func tcpRule(id string, low, high int, remote string) networkdb.SecurityGroupRule {
	rule := networkdb.SecurityGroupRule{
		Resource: owned("shop", id), GroupID: "web", Direction: networkdb.Ingress, IPVersion: 4,
		ProtocolNumber: new(TCP), PortMin: &low, PortMax: &high,
	}
	if prefix, err := netip.ParsePrefix(remote); err == nil {
		rule.RemotePrefix = prefix
	} else {
		rule.RemoteGroupID = remote
	}
	return rule
}

// world has the server web on network front, and the server app on back. A router joins them, and has a gateway.
type world struct {
	Rows
	Question
	web, app *networkdb.Port
}

func newWorld() *world {
	w := &world{Rows: Rows{
		Networks: []networkdb.Network{
			{Resource: owned("shop", "front"), Type: networkdb.Geneve},
			{Resource: owned("shop", "back"), Type: networkdb.Geneve},
			{Resource: owned("admin", "public"), Type: networkdb.Flat, External: true},
		},
		Subnets: []networkdb.Subnet{
			subnet("front", "10.0.1.0/24"), subnet("back", "10.0.2.0/24"), subnet("public", "203.0.113.0/24"),
		},
		Ports: []networkdb.Port{
			port("shop", "web", "front", "10.0.1.5", "web"), port("shop", "app", "back", "10.0.2.5", "app"),
			routerPort("near", networkdb.OwnerRouterInterface, "front", "10.0.1.1"),
			routerPort("far", networkdb.OwnerRouterInterface, "back", "10.0.2.1"),
			routerPort("gateway", networkdb.OwnerRouterGateway, "public", "203.0.113.2"),
			port("rival", "rivals-port", "front", "10.0.1.66"),
		},
		Groups: []networkdb.SecurityGroup{{Resource: owned("shop", "web")}, {Resource: owned("shop", "app")}},
		Rules: []networkdb.SecurityGroupRule{
			tcpRule("https", 443, 443, "0.0.0.0/0"), tcpRule("office", 22, 22, "192.0.2.9/24"),
			tcpRule("inside", 8000, 8080, "app"),
			{Resource: owned("shop", "out"), GroupID: "app", Direction: networkdb.Egress, IPVersion: 4},
		},
		Routers: []networkdb.Router{{Resource: owned("shop", "edge"), GatewayPortID: "gateway", SNAT: true}},
		FloatingIPs: []networkdb.FloatingIP{
			{Address: ip("203.0.113.9"), PortID: "web", FixedAddress: ip("10.0.1.5"), RouterID: "edge"},
		},
	}, Question: Question{
		Caller: cloud.Caller{ProjectID: "shop"},
		Server: serverdb.Server{ID: "web", ProjectID: "shop", VMState: cloud.Active, Running: true},
	}}
	w.web, w.app = &w.Ports[0], &w.Ports[1]
	return w
}

func TestWhatDecides(t *testing.T) {
	const outside = "198.51.100.7"
	noFloating := func(w *world) { w.FloatingIPs = nil }
	for name, c := range map[string]struct {
		change func(*world)
		from   string
		port   int64
		// blockedBy is empty if the connection gets in.
		blockedBy Stage
		says      string
	}{
		"a floating address":     {nil, outside, 443, "", "Rule https of group web allows tcp port 443 from 0.0.0.0/0"},
		"a range with host bits": {nil, "192.0.2.200", 22, "", "Rule office"},
		"no rule": {
			nil, outside, 22, StageFirewall, "rule add web --protocol tcp --port 22 --from " + outside,
		},
		"a remote group":        {nil, "10.0.2.5", 8080, "", "tcp ports 8000-8080 from group app"},
		"past the last port":    {nil, "10.0.2.5", 8081, StageFirewall, "it leaves out port 8081"},
		"before the first port": {nil, "10.0.2.5", 7999, StageFirewall, "it leaves out port 7999"},
		"no member":             {nil, "10.0.2.6", 8000, StageFirewall, "no port of that group has 10.0.2.6"},
		"a member's address pair": {func(w *world) {
			w.app.AddressPairs = []networkdb.AddressPair{{Prefix: netip.MustParsePrefix("10.0.2.6/31")}}
		}, "10.0.2.7", 8000, "", "Rule inside"},
		"the sender's rules": {func(w *world) { w.Rules = w.Rules[:3] }, "10.0.2.5", 443, StageSender, "--to 10.0.1.5"},
		"a member that is translated": {
			func(w *world) { w.To = ip("203.0.113.9") }, "10.0.2.5", 8000, StageFirewall, "10.0.2.5 becomes 203.0.113.2",
		},
		"a sender with no router": {
			func(w *world) { w.Ports[3].DeviceID = "" }, "10.0.2.5", 443, StagePath, "no router with a gateway",
		},
		"a second floating address": {func(w *world) {
			w.FloatingIPs, w.To = append(w.FloatingIPs, w.FloatingIPs[0]), ip("192.0.2.80")
			w.FloatingIPs[1].Address = w.To
		}, outside, 443, "", "floating address 192.0.2.80"},
		"no floating address": {noFloating, outside, 443, StagePath, "floating add web --to 10.0.1.5"},
		"the fixed address from outside": {
			func(w *world) { w.To = ip("10.0.1.5") }, outside, 443, StagePath, "Use the floating address 203.0.113.9",
		},
		"no SNAT": {
			func(w *world) { noFloating(w); w.Routers[0].SNAT = false }, outside, 443, "", "routes 10.0.1.0/24 there",
		},
		"a router's route": {func(w *world) {
			w.Routers[0].Routes = []vm.Route{{Destination: netip.MustParsePrefix("10.9.0.0/16"), NextHop: ip("10.0.2.5")}}
		}, "10.9.0.1", 443, "", "next hop"},
		"a disabled router": {
			func(w *world) { w.Routers[0].Disabled = true }, outside, 443, StagePath, "edge, which is disabled",
		},
		"a disabled interface": {func(w *world) { w.Ports[3].Disabled = true }, "10.0.2.5", 443, StagePath, "--enable far"},
		"a disabled port":      {func(w *world) { w.web.Disabled = true }, outside, 443, StagePort, "--enable web"},
		"a disabled network": {
			func(w *world) { w.Networks[0].Disabled = true }, "10.0.1.9", 443, StagePort, "network is disabled",
		},
		"OVN is down": {
			func(w *world) { w.web.Up, w.web.Problem = false, "OVN does not answer." }, outside, 443, StagePort, "not answer",
		},
		"a stopped server": {
			func(w *world) { w.Server.Running, w.Server.VMState, w.web.Up = false, cloud.Stopped, false },
			outside, 443, StageServer, "ferry server start web",
		},
		"a paused server": {
			func(w *world) { w.Server.PausedState, w.Server.VMState = cloud.Paused, cloud.Paused },
			outside, 443, StageServer, "PAUSED",
		},
		"no group":          {func(w *world) { w.web.Groups = nil }, outside, 443, StageFirewall, "in no security group"},
		"no port security":  {func(w *world) { w.web.PortSecurity = false }, outside, 22, "", "port security off"},
		"a stateless group": {func(w *world) { w.Groups[0].Stateless = true }, outside, 443, "", "replies need a rule"},
		"a flat bridge": {func(w *world) {
			w.FloatingIPs, w.Routers = nil, nil
			w.Networks[0].Type, w.web.Settings.Bridge, w.web.Up = networkdb.Flat, "br0", false
		}, outside, 22, "", "flat bridge"},
		"the other IP version": {nil, "2001:db8::1", 443, StagePath, "no IPv6 address"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			if c.change != nil {
				c.change(w)
			}
			answer := w.ask(t, c.from, "tcp", c.port)
			var blockers []Stage
			for _, check := range answer.Checks {
				if !check.Passed {
					blockers = append(blockers, check.Stage)
				}
			}
			assert.Equal(t, fmt.Sprint([]Stage{c.blockedBy}), fmt.Sprint(blockers), "%+v", answer)
			assert.Equal(t, c.blockedBy == "", answer.Allowed())
			assert.Contains(t, fmt.Sprint(answer), c.says)
		})
	}
}

func (w *world) ask(t *testing.T, from, protocol string, port int64) Answer {
	var err error
	w.Packet, err = NewPacket(ip(from), protocol, port)
	require.NoError(t, err)
	answer, err := Explain(w.Rows, w.Question)
	require.NoError(t, err)
	return answer
}

func TestAPingNeedsARuleForItsType(t *testing.T) {
	w := newWorld()
	assert.False(t, w.ask(t, "10.0.1.9", "icmp", 0).Allowed())
	w.Rules[0].ProtocolNumber, w.Rules[0].PortMin, w.Rules[0].PortMax = new(ICMP), new(0), nil
	assert.False(t, w.ask(t, "10.0.1.9", "icmp", 0).Allowed())
	w.Rules[0].PortMin = new(8)
	assert.True(t, w.ask(t, "10.0.1.9", "ICMP", 0).Allowed())
	assert.False(t, w.ask(t, "10.0.1.9", "udp", 8).Allowed())
}

func TestAnAnswerNamesNothingOfAnotherProject(t *testing.T) {
	w := newWorld()
	assert.Equal(t, w.ask(t, "10.0.1.67", "tcp", 443).Checks[3:], w.ask(t, "10.0.1.66", "tcp", 443).Checks[3:],
		"another project's port is like no port")
	secret := networkdb.Resource{ID: "edge", Name: "secret", ProjectID: "rival"}
	w.Routers[0].Resource, w.Routers[0].Disabled = secret, true
	w.app.ProjectID, w.Groups[1].ProjectID, w.Groups[1].Name = "rival", "rival", "secret"
	answer := w.ask(t, "10.0.2.5", "tcp", 8000)
	assert.NotRegexp(t, `secret|edge|app|back|10.0.2.0`, fmt.Sprint(answer.Checks, answer.Rule))
	w.Groups[0].ProjectID, w.Groups[0].Name = "rival", "secret"
	for _, port := range []int64{443, 444} {
		answer = w.ask(t, "10.0.1.9", "tcp", port)
		assert.NotRegexp(t, `secret|https|rule add`, fmt.Sprint(answer.Checks, answer.Rule, answer.Misses))
	}
	w.Caller.Roles = []string{cloud.RoleAdmin}
	assert.Contains(t, fmt.Sprint(w.ask(t, "10.0.2.5", "tcp", 8000)), "router secret")
}

func TestAPacketThatCannotBeIsRefused(t *testing.T) {
	for protocol, port := range map[string]int64{"tcp": 0, "udp": 65536, "icmp": 8, "47": 1, "0": 0, "256": 0, "tpc": 1} {
		_, err := NewPacket(ip("10.0.0.1"), protocol, port)
		assert.Error(t, err, protocol)
	}
}
