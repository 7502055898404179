package ovn

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/catalog/traffic"
	"github.com/ferry/ferry/conductor/ovn/render"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
)

func TestPortsSendOnlyAsThemselvesAndTakeOnlyWhatIsAllowed(t *testing.T) {
	l := newLab(startCentral(t), "")
	l.chassis("host1")
	l.startConductor()
	n, _ := l.network("", "10.0.0.0/24", "fd00::/64")
	clients, servers := l.group(anyOut(4), anyOut(6)), l.group(tcpIn(6, 22))
	ssh := l.rule(servers, tcpIn(4, 22))
	client, server := l.port(n, clients, "10.0.0.5", "fd00::5"), l.port(n, servers, "10.0.0.6", "fd00::6")
	open := l.port(n, nil, "10.0.0.7", "fd00::7")
	elsewhere, _ := l.network("", "10.0.0.0/24")
	stranger, nameless := l.port(elsewhere, nil, "10.0.0.5"), l.port(n, clients)
	l.await()
	sends := func(from *networkdb.Port, source string, to *networkdb.Port, port int) bool {
		destination := to.IPs[0]
		if ip(source).Is6() {
			destination = to.IPs[1]
		}
		return slices.Contains(l.receivers(packet(from, to.MAC, ip(source), destination, fmt.Sprint("tcp.dst == ", port))),
			to.ID)
	}

	assert.True(t, l.connects(client, server, 22))
	assert.True(t, sends(client, "fd00::5", server, 22))
	assert.False(t, l.connects(client, server, 80))
	assert.False(t, l.connects(server, open, 80), "no rule lets it out")
	assert.False(t, l.connects(stranger, server, 22), "it is on another network with the same range")
	assert.False(t, sends(client, "10.0.0.6", open, 80), "a neighbour's IPv4 address")
	assert.False(t, sends(client, "fd00::6", open, 80), "a neighbour's IPv6 address")
	assert.False(t, sends(nameless, "10.0.0.6", open, 80), "a port with no address may use none")
	assert.True(t, sends(open, "10.0.0.99", server, 22), "a port without port security may use any")
	assert.Equal(t, []string{open.ID},
		l.receivers(packet(client, "02:00:00:00:00:99", client.IPs[0], ip("10.0.0.99"), "udp")),
		"and it gets what is sent to unknown MACs")

	// No rule lets a guest pose as its network's DHCP server.
	for i, port := range []int{68, 546} {
		to := func(port int) []string {
			return l.receivers(packet(client, open.MAC, client.IPs[i], open.IPs[i], fmt.Sprint("udp.dst == ", port)))
		}
		assert.Empty(t, to(port))
		assert.Equal(t, []string{open.ID}, to(port+2))
	}
	rows := traffic.Rows{Rules: []networkdb.SecurityGroupRule{anyOut(4)}}
	rows.Rules[0].GroupID = clients.ID
	for port, explained := range map[int]bool{68: false, 69: true} {
		asked := traffic.Packet{Peer: open.IPs[0], Protocol: traffic.UDP, Port: port}
		assert.Equal(t, explained, rows.Admits(client, networkdb.Egress, asked))
	}

	// A remote group has its members' address pairs, for as long as any member has them.
	web := tcpIn(4, 80)
	web.RemoteGroupID = clients.ID
	l.rule(servers, web)
	twin := l.newPort(n, clients, "10.0.0.8")
	for _, p := range []*networkdb.Port{client, twin} {
		p.AddressPairs = []networkdb.AddressPair{{Prefix: prefix("10.0.0.100/32"), MAC: p.MAC}}
		l.savePort(p)
	}
	shared := l.newPort(n, nil, "10.0.0.100")
	shared.Host = ""
	l.savePort(shared)
	l.await()
	assert.True(t, l.connects(client, server, 80))
	assert.False(t, l.connects(open, server, 80))
	asks := fmt.Sprintf("inport == %q && eth.src == %s && eth.dst == ff:ff:ff:ff:ff:ff && arp.op == 1 && "+
		"arp.sha == %[2]s && arp.spa == 10.0.0.7 && arp.tpa == 10.0.0.100", open.ID, open.MAC)
	assert.Subset(t, l.receivers(asks), []string{client.ID, twin.ID}, "the guests answer for an address that they share")
	l.removePort(twin)
	l.await()
	assert.True(t, sends(client, "10.0.0.100", server, 80))

	// A connection that is open stops with its rule.
	opened := packet(client, server.MAC, client.IPs[0], server.IPs[0], "tcp.dst == 22")
	reply := packet(server, client.MAC, server.IPs[0], client.IPs[0], "tcp.src == 22")
	assert.Contains(t, l.trace("est", opened), server.ID+`");`)
	assert.Contains(t, l.trace("est,rpl", reply), `output("`+client.ID)
	l.remove(networkdb.KindGroup, servers.ID, ssh)
	l.await()
	assert.NotContains(t, l.trace("est", opened), "output(")

	server.Disabled = true
	l.savePort(server)
	l.await()
	assert.False(t, l.connects(client, server, 80))
	n.Disabled = true
	l.save(networkdb.KindNetwork, n.ID, n)
	l.await()
	assert.False(t, l.connects(client, open, 80))
	assert.Equal(t, "Its network is disabled.", l.status(client).problem)
	l.requireQuietNorthd()
}

func TestDHCPGivesASubnetsOptionsAndAPortsOwn(t *testing.T) {
	l := newLab(startCentral(t), "")
	l.chassis("host1")
	l.startConductor()
	n, subnets := l.network("", "10.0.0.0/24", "fd00::/64")
	closed := l.group()
	plain, own := l.port(n, closed, "10.0.0.5", "fd00::5"), l.newPort(n, closed, "10.0.0.6", "fd00::6")
	for name, value := range map[string]string{
		"bootfile-name":       "a), b = (c",
		"default-ttl":         "9",
		"dns-server":          "10.0.0.53, 10.0.0.54",
		"domain-name":         "example.org",
		"domain-search":       "a.example,b.example",
		"lease-time":          "600",
		"log-server":          "10.0.0.14",
		"mtu":                 "1400",
		"ntp-server":          "10.0.0.123",
		"path-prefix":         "/boot/",
		"router":              "10.0.0.254",
		"server-ip-address":   "10.0.0.69",
		"tftp-server":         "tftp.example",
		"tftp-server-address": "10.0.0.69",
		"wpad":                "http://wpad.example/",
	} {
		own.DHCPOptions = append(own.DHCPOptions, networkdb.DHCPOption{Name: name, Value: value, IPVersion: 4})
	}
	own.DHCPOptions = append(own.DHCPOptions, networkdb.DHCPOption{Name: "dns-server", Value: "fd00::35", IPVersion: 6},
		networkdb.DHCPOption{Name: "domain-search", Value: "example.org", IPVersion: 6})
	for _, option := range own.DHCPOptions {
		require.NoError(t, option.Check(own.IPs))
	}
	l.savePort(own)
	l.await()
	subnets[0].DNS, subnets[1].DNS = []netip.Addr{ip("10.0.0.2")}, []netip.Addr{ip("fd00::2")}
	subnets[0].Routes = []vm.Route{{Destination: prefix("10.9.0.0/16"), NextHop: ip("10.0.0.9")}}
	l.save(networkdb.KindNetwork, n.ID, subnets[0])
	l.save(networkdb.KindNetwork, n.ID, subnets[1])
	l.await()

	ask := func(p *networkdb.Port) string {
		v4 := l.trace("new",
			packet(p, "ff:ff:ff:ff:ff:ff", ip("0.0.0.0"), ip("255.255.255.255"), "udp.src == 68 && udp.dst == 67"))
		v6 := l.trace("new", packet(p, "33:33:00:01:00:02", p.IPs[1], ip("ff02::1:2"), "udp.src == 546 && udp.dst == 547"))
		assert.Contains(t, v4, `output("`+p.ID, "the answer gets through a group with no rules")
		assert.Contains(t, v6, `output("`+p.ID)
		return v4 + v6
	}
	answer := ask(plain)
	for _, option := range []string{
		"offerip = 10.0.0.5", "mtu = 1442", "router = 10.0.0.1", "dns_server = {10.0.0.2}", "ia_addr = fd00::5",
		"classless_static_route = {10.9.0.0/16, 10.0.0.9, 0.0.0.0/0, 10.0.0.1}", "dns_server = {fd00::2}",
	} {
		assert.Contains(t, answer, option)
	}
	answer = ask(own)
	for _, option := range []string{
		`bootfile_name = "a), b = (c"`, "mtu = 1400", "dns_server = {10.0.0.53, 10.0.0.54}", "next_server = 10.0.0.69",
		"{10.9.0.0/16, 10.0.0.9, 0.0.0.0/0, 10.0.0.254}", "dns_server = fd00::35", `domain_search = "example.org"`,
	} {
		assert.Contains(t, answer, option)
	}
	assert.Empty(t, l.receivers(packet(plain, own.MAC, plain.IPs[0], own.IPs[0], "udp.src == 68 && udp.dst == 67")))
	l.requireQuietNorthd()
}

func TestRoutersForwardAndTranslate(t *testing.T) {
	l := newLab(startCentral(t), "")
	l.chassis("host1")
	l.startConductor()
	public, _ := l.network("outside", "203.0.113.0/24", "2001:db8::/64")
	public.Type, public.VLAN = networkdb.VLAN, 7
	l.save(networkdb.KindNetwork, public.ID, public)
	red, redSubnets := l.network("", "10.0.0.0/24", "fd00::/64")
	redSubnets[1].RAMode = networkdb.SLAAC
	l.save(networkdb.KindNetwork, red.ID, redSubnets[1])
	blue, _ := l.network("", "10.0.1.0/24")
	group := l.group(anyOut(4), anyOut(6), tcpIn(4, 22))
	a, b, c := l.port(red, group, "10.0.0.5", "fd00::5"), l.port(blue, group, "10.0.1.5"), l.port(red, group, "10.0.0.6")
	upstream := l.port(public, nil, "203.0.113.1")
	r := &networkdb.Router{Resource: resource(), SNAT: true}
	toRed := l.routerPort(r, networkdb.OwnerRouterInterface, red, "10.0.0.1", "fd00::1")
	toBlue := l.routerPort(r, networkdb.OwnerRouterInterface, blue, "10.0.1.1")
	r.Routes = []vm.Route{{Destination: prefix("10.9.0.0/16"), NextHop: b.IPs[0]}}
	gateway := l.routerPort(r, networkdb.OwnerRouterGateway, public, "203.0.113.2", "2001:db8::2")
	floating := &networkdb.FloatingIP{
		Resource: resource(), Address: ip("203.0.113.9"), PortID: c.ID, FixedAddress: c.IPs[0], RouterID: r.ID,
	}
	l.save(networkdb.KindRouter, r.ID, floating)
	l.await()
	routed := func(from *networkdb.Port, to string, port int) string {
		return l.trace("new", packet(from, toRed.MAC, from.IPs[0], ip(to), fmt.Sprint("tcp.dst == ", port)))
	}
	output := func(p *networkdb.Port) string { return `output("` + p.ID }

	assert.Contains(t, routed(a, "10.0.1.5", 22), output(b))
	assert.NotContains(t, routed(a, "10.0.1.5", 80), output(b))
	assert.NotContains(t, routed(a, "198.51.100.1", 80), "output(", "nothing leaves untranslated")
	assert.Equal(t, status{problem: render.NoGateway}, l.status(gateway))
	assert.Equal(t, []string{"router: the router " + r.ID + " has no chassis for its gateway"}, l.examine())

	// Hosts that get the provider network take the gateway, and those that are marked for it are preferred.
	gateways := func() []string {
		var names []string
		for line := range strings.Lines(l.nbctl("lrp-get-gateway-chassis", "lrp-"+gateway.ID)) {
			_, name, _ := strings.Cut(strings.Fields(line)[0], "_")
			names = append(names, name)
		}
		return names
	}
	for i := range 7 {
		l.chassis(fmt.Sprint("edge", i), hosttrait.Provider.Of("outside"))
	}
	l.await()
	before := gateways()
	require.Len(t, before, 5)
	l.chassis(strings.TrimPrefix(before[2], "chassis-"))
	l.await()
	assert.Equal(t, slices.Delete(before, 2, 3), gateways()[:4], "the others keep their order")
	l.chassis("marked", hosttrait.Provider.Of("outside"), hosttrait.OfferGateway)
	l.await()
	assert.Equal(t, []string{"chassis-marked"}, gateways())
	l.awaitStatus(gateway, status{up: true})

	assert.Regexp(t, `(?s)ct_snat\w*\(ip4.src=203.0.113.2\).*`+upstream.ID, routed(a, "198.51.100.1", 80))
	assert.Regexp(t, `(?s)ct_snat\w*\(ip4.src=203.0.113.9\).*`+upstream.ID, routed(c, "198.51.100.1", 80))
	assert.Contains(t, routed(a, "203.0.113.9", 22), output(c), "a floating address is reached from its own network")
	inbound := func(port int) []string {
		return l.receivers(packet(upstream, gateway.MAC, ip("198.51.100.1"),
			floating.Address, fmt.Sprint("tcp.dst == ", port)))
	}
	assert.Equal(t, []string{c.ID}, inbound(22))
	assert.Empty(t, inbound(80))
	direct := packet(upstream, gateway.MAC, ip("198.51.100.1"), a.IPs[0], "tcp.dst == 22")
	assert.Empty(t, l.receivers(direct), "a neighbour on the external network cannot reach a fixed address")
	b.PortSecurity = false
	l.savePort(b)
	green, _ := l.network("", "10.0.0.0/24")
	other, d := &networkdb.Router{Resource: resource(), SNAT: true}, l.port(green, group, "10.0.0.5")
	toGreen := l.routerPort(other, networkdb.OwnerRouterInterface, green, "10.0.0.1")
	otherGateway := l.routerPort(other, networkdb.OwnerRouterGateway, public, "203.0.113.3")
	l.await()
	assert.Contains(t, routed(a, "10.9.1.1", 22), output(b), "an extra route")
	sendsAs := func(source string) []string {
		return l.receivers(packet(b, toBlue.MAC, ip(source), ip("198.51.100.1"), "tcp.dst == 80"))
	}
	assert.Contains(t, sendsAs("10.0.1.99"), upstream.ID)
	assert.Empty(t, sendsAs("203.0.113.3"), "nothing leaves as another project's router")
	// Another router asks for the floating address by ARP. ovn-trace does not store the answer, so the test does.
	across := packet(d, toGreen.MAC, d.IPs[0], floating.Address, "tcp.dst == 22")
	assert.Regexp(t, `(?s)arp.tpa = 0xcb007109.*arp.op = 2`, l.trace("new", across))
	datapath := l.sbctl("--bare", "--columns=datapath", "list", "Port_Binding", "lrp-"+otherGateway.ID)
	l.sbctl("create", "MAC_Binding", "logical_port=lrp-"+otherGateway.ID, "ip="+floating.Address.String(),
		fmt.Sprintf("mac=%q", gateway.MAC), "datapath="+datapath)
	assert.Contains(t, l.trace("new", across), output(c))

	// ovn-trace 23.03 aborts on a router's advertisement, so this reads the flow.
	assert.Regexp(t, `put_nd_ra_opts\(addr_mode = "slaac".*mtu = 1442.*prefix = fd00::/64`, l.sbctl("lflow-list"))
	assert.Equal(t, "7", l.nbctl("--bare", "--columns=tag", "find", "Logical_Switch_Port", "type=localnet"))
	assert.Equal(t, `"1442"`, l.nbctl("get", "Logical_Router_Port", "lrp-"+gateway.ID, "options:gateway_mtu"))

	l.remove(networkdb.KindRouter, r.ID, floating)
	r.SNAT = false
	l.save(networkdb.KindRouter, r.ID, r)
	l.await()
	assert.NotContains(t, inbound(22), c.ID)
	assert.NotContains(t, routed(c, "198.51.100.1", 80), "ip4.src=")
	assert.Equal(t, []string{a.ID}, l.receivers(direct), "with no SNAT, the fixed addresses are routed")
	l.requireQuietNorthd()
	assert.Empty(t, l.examine())
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomRule(random *rand.Rand, groups []*networkdb.SecurityGroup) networkdb.SecurityGroupRule {
	rule := networkdb.SecurityGroupRule{
		Direction: pick(random, networkdb.Ingress, networkdb.Egress), IPVersion: pick(random, 4, 6),
	}
	icmp, ranges := 1, []string{"0.0.0.0/0", "10.0.0.5/32", "10.0.0.7/30", "10.0.0.0/24", "10.1.0.0/16"}
	if rule.IPVersion == 6 {
		icmp, ranges = 58, []string{"::/0", "fd00::5/128", "fd00::7/126", "fd00::/64", "fd01::/16"}
	}
	switch random.IntN(3) {
	case 0:
		rule.RemotePrefix = prefix(pick(random, ranges...))
	case 1:
		rule.RemoteGroupID = pick(random, groups...).ID
	}
	switch protocol := pick(random, 0, 6, 6, 17, 132, 47, icmp); protocol {
	case 0:
	case 47:
		rule.ProtocolNumber = &protocol
	case icmp:
		rule.ProtocolNumber, rule.PortMin = &protocol, pick(random, nil, new(0), new(1))
		if rule.PortMin != nil {
			rule.PortMax = pick(random, nil, new(0), new(1))
		}
	default:
		rule.ProtocolNumber = &protocol
		if random.IntN(4) > 0 {
			rule.PortMin = new(1 + random.IntN(3))
			rule.PortMax = new(*rule.PortMin + pick(random, 0, 1, 60000))
		}
	}
	return rule
}

func TestExplainAgreesWithOVN(t *testing.T) {
	l := newLab(startCentral(t), "")
	l.chassis("host1")
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	n, _ := l.network("", "10.0.0.0/24", "fd00::/64")
	groups := []*networkdb.SecurityGroup{l.group(), l.group(), l.group()}
	groups[2].Stateless = true
	l.save(networkdb.KindGroup, groups[2].ID, groups[2])
	var rows traffic.Rows
	for i, group := range groups {
		p := l.newPort(n, group, fmt.Sprint("10.0.0.", 4+i), fmt.Sprint("fd00::", 4+i))
		p.AddressPairs = []networkdb.AddressPair{{Prefix: prefix(fmt.Sprintf("10.%d.0.0/16", 1+i)), MAC: p.MAC}}
		rows.Groups, rows.Ports = append(rows.Groups, *group), append(rows.Ports, *l.savePort(p))
		for range 10 {
			rows.Rules = append(rows.Rules, *l.rule(group, randomRule(random, groups)))
		}
	}
	peer := l.port(n, nil)
	l.startConductor()
	l.await()

	verdicts := map[bool]int{}
	// Packets are drawn until there are enough of both kinds.
	for try := 0; try < 5000 && verdicts[true]+verdicts[false] < 60; try++ {
		p, direction := &rows.Ports[random.IntN(len(rows.Ports))], pick(random, networkdb.Ingress, networkdb.Egress)
		asked := traffic.Packet{Port: random.IntN(5), Code: random.IntN(2), Peer: ip(pick(random,
			"10.0.0.4", "10.0.0.5", "10.0.0.6", "10.0.0.9", "10.1.2.3",
			"10.3.0.1", "fd00::4", "fd00::5", "fd00::6", "fd01::1"))}
		own, icmp, icmpName := p.IPs[0], 1, "icmp4"
		if asked.Peer.Is6() {
			own, icmp, icmpName = p.IPs[1], 58, "icmp6"
		}
		asked.Protocol = pick(random, 6, 17, 132, 47, icmp)
		rest := map[int]string{
			6: "tcp.dst == %[1]d", 17: "udp.dst == %[1]d", 132: "sctp.dst == %[1]d", 47: "ip.proto == %[3]d",
			icmp: icmpName + ".type == %[1]d && " + icmpName + ".code == %[2]d",
		}[asked.Protocol]
		rest = fmt.Sprintf(rest, asked.Port, asked.Code, asked.Protocol)
		text, receiver := packet(peer, p.MAC, asked.Peer, own, rest), p
		if direction == networkdb.Egress {
			text, receiver = packet(p, peer.MAC, own, asked.Peer, rest), peer
		}
		if explained := rows.Admits(p, direction, asked); verdicts[explained] < 30 {
			verdicts[explained]++
			assert.Equal(t, explained, slices.Contains(l.receivers(text), receiver.ID), "%s: %s", direction, text)
		}
	}
	assert.Equal(t, map[bool]int{true: 30, false: 30}, verdicts)
	l.requireQuietNorthd()
}
