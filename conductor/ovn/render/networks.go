package render

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud/vm"
)

const leaseSeconds = 12 * 60 * 60

func (c *Cloud) network(n *Network) []Part {
	if n == nil {
		return nil
	}
	sw := c.row(Switch, n.ID, ovsdb.Row{"name": ovsdb.String("ferry-" + n.ID)})
	parts := []Part{{Rows: []Row{sw}}}
	if n.PhysicalNetwork != "" {
		parts = append(parts, child(c.localnet(n), sw.Key, "ports"))
	}
	for i := range n.Subnets {
		subnet := &n.Subnets[i]
		if !servesDHCP(subnet) {
			continue
		}
		// A guest gets its address whatever its groups allow it to send.
		requests := "ip6.dst == ff02::1:2 && udp.src == 546 && udp.dst == 547"
		if subnet.CIDR.Addr().Is4() {
			requests = fmt.Sprintf("ip4.dst == {255.255.255.255, %s} && udp.src == 68 && udp.dst == 67", dhcpServer(subnet))
		}
		part := Part{Rows: []Row{c.dhcpRow(subnet.ID, subnet, dhcpOptions(n, subnet))}}
		part.add(c.acl(subnet.ID, networkdb.Egress, allowPriority, requests, "allow"), sw.Key, "acls")
		parts = append(parts, part)
	}
	return parts
}

func (c *Cloud) localnet(n *Network) Row {
	// Two clouds may have a network with the same id, since a flat network's follows from its name.
	row := c.row(SwitchPort, "localnet "+n.ID, ovsdb.Row{
		"type": ovsdb.String("localnet"), "addresses": ovsdb.String("unknown"),
		"options": ovsdb.Map(map[string]string{"network_name": n.PhysicalNetwork}),
	})
	row.Columns["name"] = ovsdb.String("provider-" + row.ID)
	if n.Type == networkdb.VLAN {
		// ovn-northd would copy the request to the tag.
		row.Columns["tag_request"], row.Columns["tag"] = ovsdb.Int(n.VLAN), ovsdb.Int(n.VLAN)
	}
	return row
}

func addressMode(subnet *networkdb.Subnet) networkdb.IPv6Mode {
	return cmp.Or(subnet.AddressMode, subnet.RAMode, networkdb.DHCPv6Stateful)
}

func servesDHCP(subnet *networkdb.Subnet) bool {
	return subnet.DHCP && (subnet.CIDR.Addr().Is4() || addressMode(subnet) != networkdb.SLAAC)
}

// dhcpServer is the address from which OVN answers. With no gateway it is the subnet's own, which no port has.
func dhcpServer(subnet *networkdb.Subnet) netip.Addr {
	return cmp.Or(subnet.Gateway, subnet.CIDR.Addr())
}

func (c *Cloud) dhcpRow(id string, subnet *networkdb.Subnet, options map[string]string) Row {
	return c.row(DHCPOptions, id, ovsdb.Row{"cidr": ovsdb.String(subnet.CIDR.String()), "options": ovsdb.Map(options)})
}

func dhcpOptions(n *Network, subnet *networkdb.Subnet) map[string]string {
	digest := sha256.Sum256([]byte(subnet.ID))
	mac := net.HardwareAddr(append([]byte{0x02}, digest[:5]...)).String()
	options := map[string]string{}
	if servers := dnsServers(subnet); len(servers) > 0 {
		options["dns_server"] = list(servers)
	}
	if subnet.CIDR.Addr().Is6() {
		options["server_id"] = mac
		if addressMode(subnet) == networkdb.DHCPv6Stateless {
			options["dhcpv6_stateless"] = "true"
		}
		return options
	}
	options["server_id"], options["server_mac"] = dhcpServer(subnet).String(), mac
	options["lease_time"] = strconv.Itoa(leaseSeconds)
	if n.MTU > 0 {
		options["mtu"] = strconv.Itoa(n.MTU)
	}
	setRoutes(options, subnet.Routes, subnet.Gateway)
	return options
}

// dnsServers leaves out those of the other version of IP, which the subnet's DHCP cannot carry.
func dnsServers(subnet *networkdb.Subnet) (servers []string) {
	for _, server := range subnet.DNS {
		if server.Is4() == subnet.CIDR.Addr().Is4() {
			servers = append(servers, server.String())
		}
	}
	return servers
}

// setRoutes repeats the gateway among any routes, because a client that gets routes ignores the option "router".
func setRoutes(options map[string]string, routes []vm.Route, gateway netip.Addr) {
	var texts []string
	for _, route := range routes {
		texts = append(texts, fmt.Sprintf("%s,%s", route.Destination.Masked(), route.NextHop))
	}
	if gateway.IsValid() {
		options["router"] = gateway.String()
		if len(routes) > 0 && !hasDefault(routes, gateway) {
			texts = append(texts, "0.0.0.0/0,"+gateway.String())
		}
	}
	if len(texts) > 0 {
		options["classless_static_route"] = list(texts)
	}
}

// hasDefault reports whether the routes have a default one for the version of IP that the address has.
func hasDefault(routes []vm.Route, like netip.Addr) bool {
	return slices.ContainsFunc(routes, func(r vm.Route) bool {
		return r.Destination.Bits() == 0 && r.NextHop.Is4() == like.Is4()
	})
}

func list(items []string) string { return "{" + strings.Join(items, ", ") + "}" }
