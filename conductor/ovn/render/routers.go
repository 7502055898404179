package render

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// maxGatewayChassis keeps down the number of BFD sessions, by which the chassis watch each other.
const maxGatewayChassis = 5

// NoGateway is the problem of a gateway that no host can carry.
const NoGateway = "No host is connected to all of the router's provider networks."

// leg is one of a router's ports, with its network.
type leg struct {
	*networkdb.Port
	network *Network
}

func (c *Cloud) legs(r *Routing) (legs []leg) {
	for _, id := range r.Ports {
		if p := c.Ports[id]; p != nil && RouterOf(p) == r.ID && c.Networks[p.NetworkID] != nil {
			legs = append(legs, leg{p, c.Networks[p.NetworkID]})
		}
	}
	return legs
}

func routerPortName(portID string) string { return "lrp-" + portID }

func (c *Cloud) router(r *Routing) []Part {
	if r == nil {
		return nil
	}
	router := c.row(Router, r.ID, ovsdb.Row{
		"name": ovsdb.String("ferry-" + r.ID), "enabled": ovsdb.Bool(!r.Disabled),
		// Otherwise each router on an external network would have flows for every other.
		"options": ovsdb.Map(map[string]string{"always_learn_from_arp_request": "false", "dynamic_neigh_routers": "true"}),
	})
	parts := []Part{{Rows: []Row{router}}}
	addRoute := func(route vm.Route, columns ovsdb.Row) {
		columns["ip_prefix"] = ovsdb.String(route.Destination.Masked().String())
		columns["nexthop"] = ovsdb.String(route.NextHop.String())
		id := fmt.Sprintf("%s %s via %s", r.ID, route.Destination.Masked(), route.NextHop)
		parts = append(parts, child(c.row(Route, id, columns), router.Key, "static_routes"))
	}
	addNAT := func(id, kind string, outside netip.Addr, inside string) {
		parts = append(parts, child(c.row(NAT, id, ovsdb.Row{
			"type": ovsdb.String(kind), "external_ip": ovsdb.String(outside.String()), "logical_ip": ovsdb.String(inside),
		}), router.Key, "nat"))
	}
	for _, route := range r.Routes {
		addRoute(route, ovsdb.Row{})
	}
	legs := c.legs(r)
	at := slices.IndexFunc(legs, func(l leg) bool { return l.ID == r.GatewayPortID })
	// With no chassis for its gateway, OVN would route outwards from every host, and translate nothing.
	if at < 0 || len(c.GatewayChassis(r)) == 0 {
		return parts
	}
	gateway, routes := legs[at], slices.Clone(r.Routes)
	for _, ip := range gateway.IPs {
		if subnet := gateway.network.subnetOf(ip); subnet != nil && subnet.Gateway.IsValid() && !hasDefault(routes, ip) {
			route := vm.Route{Destination: netip.PrefixFrom(ip, 0), NextHop: subnet.Gateway}
			addRoute(route, ovsdb.Row{"output_port": ovsdb.String(routerPortName(gateway.ID))})
			routes = append(routes, route)
		}
	}
	if r.SNAT && len(gateway.IPs) > 0 && gateway.IPs[0].Is4() {
		for _, inside := range slices.Delete(legs, at, at+1) {
			for _, ip := range inside.IPs {
				if subnet := inside.network.subnetOf(ip); subnet != nil && ip.Is4() {
					addNAT(r.ID+" "+subnet.ID, "snat", gateway.IPs[0], subnet.CIDR.String())
				}
			}
		}
	}
	for _, floating := range r.Floating {
		if floating.FixedAddress.IsValid() {
			addNAT(r.ID+" "+floating.ID, "dnat_and_snat", floating.Address, floating.FixedAddress.String())
		}
	}
	return parts
}

// GatewayChassis lists the chassis that may carry a router's gateway, the preferred one first. They are ranked by a
// hash of both names, so routers spread evenly, and a host that comes or goes reorders no others.
func (c *Cloud) GatewayChassis(r *Routing) []string {
	legs := c.legs(r)
	var able, marked []string
	for _, host := range c.Hosts {
		if slices.ContainsFunc(legs, func(l leg) bool {
			return l.network.PhysicalNetwork != "" && !slices.Contains(host.Providers, l.network.PhysicalNetwork)
		}) {
			continue
		}
		if able = append(able, host.Chassis); host.Gateway {
			marked = append(marked, host.Chassis)
		}
	}
	if len(marked) > 0 {
		able = marked
	}
	ranks := map[string][]byte{}
	for _, chassis := range able {
		digest := sha256.Sum256([]byte(r.ID + " " + chassis))
		ranks[chassis] = digest[:]
	}
	slices.SortFunc(able, func(a, b string) int { return bytes.Compare(ranks[a], ranks[b]) })
	able = slices.Compact(able)
	return able[:min(len(able), maxGatewayChassis)]
}

// routerPort joins the switch's port, which is the part's first row, to the router.
func (c *Cloud) routerPort(part *Part, r *Routing, p *networkdb.Port, n *Network) {
	name := routerPortName(p.ID)
	var networks []string
	for _, ip := range p.IPs {
		if subnet := n.subnetOf(ip); subnet != nil {
			networks = append(networks, netip.PrefixFrom(ip, subnet.CIDR.Bits()).String())
		}
	}
	if len(networks) == 0 {
		// OVN takes no port without an address, and a gateway has none while its network has no subnet.
		networks = []string{netip.PrefixFrom(linkLocal(p.MAC), 64).String()}
	}
	row := c.row(RouterPort, p.ID, ovsdb.Row{
		"name": ovsdb.String(name), "mac": ovsdb.String(p.MAC), "networks": ovsdb.Strings(networks...),
		"enabled": ovsdb.Bool(!p.Disabled),
	})
	part.add(row, c.Key(Router, r.ID), "ports")
	peer, options := map[string]string{"router-port": name}, map[string]string{}
	if p.ID == r.GatewayPortID {
		peer["nat-addresses"] = "router" // The gateway announces its floating addresses.
		c.addGatewayChassis(part, row, r, p)
		if r.SNAT {
			c.addGatewayFilter(part, r, p)
		}
		if mtu := c.gatewayMTU(r); mtu > 0 {
			options["gateway_mtu"] = strconv.Itoa(mtu)
		}
	} else {
		row.Columns["ipv6_ra_configs"] = ovsdb.Map(advertisement(p, n))
		if n.PhysicalNetwork != "" && r.GatewayPortID != "" {
			// Otherwise the physical switch would see the router's MAC on every host.
			options["reside-on-redirect-chassis"] = "true"
		}
	}
	if r.Disabled {
		part.Problem = "Its router is disabled."
	}
	row.Columns["options"] = ovsdb.Map(options)
	columns := part.Rows[0].Columns
	columns["type"], columns["addresses"] = ovsdb.String("router"), ovsdb.String("router")
	columns["options"] = ovsdb.Map(peer)
}

// addGatewayFilter lets a gateway send and receive IPv4 only with its own address and its floating ones. OVN's router
// forwards what it does not translate: inwards to a fixed address, and outwards from any source that a guest makes up.
func (c *Cloud) addGatewayFilter(part *Part, r *Routing, p *networkdb.Port) {
	ips := slices.Clone(p.IPs)
	for _, floating := range r.Floating {
		ips = append(ips, floating.Address)
	}
	var own []string
	for _, ip := range slices.SortedFunc(slices.Values(ips), netip.Addr.Compare) {
		if ip.Is4() {
			own = append(own, ip.String())
		}
	}
	sw := c.Key(Switch, p.NetworkID)
	for _, direction := range []networkdb.Direction{networkdb.Ingress, networkdb.Egress} {
		side := sides[direction]
		id, all := p.ID+" "+string(direction), fmt.Sprintf("%s == %q && ip4", side.port, p.ID)
		part.add(c.acl(id+" others", direction, forbidPriority, all, "drop"), sw, "acls")
		if len(own) > 0 {
			match := fmt.Sprintf("%s && ip4.%s == %s", all, side.own, list(own))
			part.add(c.acl(id+" own", direction, exceptPriority, match, "allow"), sw, "acls")
		}
	}
}

func (c *Cloud) addGatewayChassis(part *Part, port Row, r *Routing, p *networkdb.Port) {
	all := c.GatewayChassis(r)
	if len(all) == 0 {
		port.Columns["enabled"], part.Problem = ovsdb.Bool(false), NoGateway
	}
	for i, chassis := range all {
		part.add(c.row(GatewayChassis, p.ID+" "+chassis, ovsdb.Row{
			"name": ovsdb.String(routerPortName(p.ID) + "_" + chassis), "chassis_name": ovsdb.String(chassis),
			"priority": ovsdb.Int(maxGatewayChassis - i),
		}), port.Key, "gateway_chassis")
	}
}

// gatewayMTU is the size above which the gateway tells a sender that its packet is too big. It is 0 if all the
// router's networks take the same.
func (c *Cloud) gatewayMTU(r *Routing) int {
	var mtus []int
	for _, l := range c.legs(r) {
		mtus = append(mtus, l.network.MTU)
	}
	if slices.Sort(mtus); len(slices.Compact(mtus)) < 2 {
		return 0
	}
	return mtus[0]
}

// advertisement follows the first of the port's subnets that asks for one, because OVN has one mode for each port.
func advertisement(p *networkdb.Port, n *Network) map[string]string {
	for _, ip := range p.IPs {
		subnet := n.subnetOf(ip)
		if subnet == nil || subnet.RAMode == "" {
			continue
		}
		settings := map[string]string{
			"address_mode": strings.ReplaceAll(string(subnet.RAMode), "-", "_"), "send_periodic": "true",
			"mtu": strconv.Itoa(n.MTU),
		}
		if servers := dnsServers(subnet); len(servers) > 0 {
			settings["rdnss"] = servers[0]
		}
		return settings
	}
	return nil
}
