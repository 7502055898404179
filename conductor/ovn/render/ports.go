package render

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/db/networkdb"
)

// RouterOf returns the id of the router that a port belongs to, or "".
func RouterOf(p *networkdb.Port) string {
	if p.DeviceOwner == networkdb.OwnerRouterInterface || p.DeviceOwner == networkdb.OwnerRouterGateway {
		return p.DeviceID
	}
	return ""
}

// port makes one part, so that a port is never in OVN without its filter.
func (c *Cloud) port(p *networkdb.Port) []Part {
	if p == nil || !p.UnderOVN() || p.DeviceOwner == networkdb.OwnerFloatingIP || c.Networks[p.NetworkID] == nil {
		return nil
	}
	n := c.Networks[p.NetworkID]
	row := c.row(SwitchPort, p.ID, ovsdb.Row{
		"name": ovsdb.String(p.ID), "enabled": ovsdb.Bool(!p.Disabled && !n.Disabled),
	})
	part := child(row, c.Key(Switch, n.ID), "ports")
	if n.Disabled {
		part.Problem = "Its network is disabled."
	}
	if routerID := RouterOf(p); routerID != "" {
		if c.Routers[routerID] == nil {
			return nil
		}
		c.routerPort(&part, c.Routers[routerID], p, n)
		return []Part{part}
	}
	row.Columns["addresses"], row.Columns["options"] = addresses(p), ovsdb.Map(c.binding(p))
	if p.Host != "" {
		row.Columns["external_ids"] = ovsdb.Map(map[string]string{CloudKey: c.ID.String(), IDKey: p.ID, hostKey: p.Host})
	}
	for _, version := range []int{4, 6} {
		c.addDHCP(&part, p, n, version)
	}
	if p.PortSecurity {
		row.Columns["port_security"] = allowedSources(p)
		c.addFilter(&part, p)
	}
	return []Part{part}
}

// addresses says what OVN delivers to the port. It also answers ARP and neighbour discovery for any IP address that
// is listed. So a port that is on no host lists none: another guest may be using them, through an address pair.
func addresses(p *networkdb.Port) ovsdb.Value {
	own := []string{p.MAC}
	if p.Host != "" || p.NextHost != "" {
		for _, ip := range p.IPs {
			own = append(own, ip.String())
		}
	}
	all := []string{strings.Join(own, " ")}
	for _, pair := range p.AddressPairs {
		if pair.MAC != "" && pair.MAC != p.MAC {
			all = append(all, pair.MAC)
		}
	}
	if !p.PortSecurity {
		all = append(all, "unknown")
	}
	return ovsdb.Strings(all...)
}

func (c *Cloud) binding(p *networkdb.Port) map[string]string {
	var chassis []string
	for _, host := range []string{p.Host, p.NextHost} {
		// OVN also takes a chassis's hostname, which is the best guess for a host that has never reported one.
		name := cmp.Or(c.Hosts[host].Chassis, c.recalled[host], host)
		if name != "" && !slices.Contains(chassis, name) {
			chassis = append(chassis, name)
		}
	}
	if len(chassis) == 0 {
		// No interface has this version, so no chassis claims the port. A chassis that does not exist would do the same,
		// but ovn-northd would keep warning of it.
		return map[string]string{"iface-id-ver": "unbound"}
	}
	options := map[string]string{"requested-chassis": strings.Join(chassis, ",")}
	if len(chassis) > 1 && p.Live {
		options["activation-strategy"] = "rarp"
	}
	return options
}

// sources maps each MAC that the port's guest may use to the addresses that it may use with it.
func sources(p *networkdb.Port) map[string][]netip.Prefix {
	byMAC := map[string][]netip.Prefix{p.MAC: nil}
	for _, ip := range p.IPs {
		byMAC[p.MAC] = append(byMAC[p.MAC], netip.PrefixFrom(ip, ip.BitLen()))
	}
	for _, pair := range p.AddressPairs {
		mac := cmp.Or(pair.MAC, p.MAC)
		byMAC[mac] = append(byMAC[mac], pair.Prefix)
	}
	return byMAC
}

func allowedSources(p *networkdb.Port) ovsdb.Value {
	var entries []string
	for mac, prefixes := range sources(p) {
		entry := []string{mac}
		for _, prefix := range prefixes {
			entry = append(entry, prefixText(prefix))
		}
		if len(prefixes) == 0 {
			// A MAC alone would allow every address.
			entry = append(entry, linkLocal(mac).String())
		}
		entries = append(entries, strings.Join(entry, " "))
	}
	return ovsdb.Strings(entries...)
}

// linkLocal is the IPv6 address that follows from a MAC, by RFC 4291.
func linkLocal(mac string) netip.Addr {
	var m [6]byte
	parsed, _ := net.ParseMAC(mac) // The API has checked it.
	copy(m[:], parsed)
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}

func (c *Cloud) addFilter(part *Part, p *networkdb.Port) {
	member := ovsdb.UUID(part.Rows[0].ID)
	part.Links, part.Needs = append(part.Links, Link{c.Key(PortGroup, dropID), "ports", member}), c.dropLinks()
	prefixes := slices.Concat(slices.Collect(maps.Values(sources(p)))...)
	for _, id := range p.Groups {
		if c.Groups[id] == nil {
			continue
		}
		part.Links = append(part.Links, Link{c.Key(PortGroup, id), "ports", member})
		for _, prefix := range prefixes {
			set := c.Key(AddressSet, membersID(id, versionOf(prefix.Addr())))
			part.Links = append(part.Links, Link{set, "addresses", ovsdb.String(prefixText(prefix))})
		}
	}
}

// dhcpSubnet picks the one subnet of each version whose options OVN can give a port. It prefers one that deals out
// addresses.
func dhcpSubnet(p *networkdb.Port, n *Network, version int) (chosen *networkdb.Subnet) {
	for _, ip := range p.IPs {
		subnet := n.subnetOf(ip)
		if versionOf(ip) != version || subnet == nil || !servesDHCP(subnet) {
			continue
		}
		if addressMode(subnet) != networkdb.DHCPv6Stateless {
			return subnet
		}
		chosen = cmp.Or(chosen, subnet)
	}
	return chosen
}

func (c *Cloud) addDHCP(part *Part, p *networkdb.Port, n *Network, version int) {
	subnet := dhcpSubnet(p, n, version)
	if subnet == nil {
		return
	}
	own := map[string]string{}
	for _, option := range p.DHCPOptions {
		if name, value, err := option.ForOVN(); err == nil && option.IPVersion == version {
			own[name] = value
		}
	}
	id := subnet.ID
	if len(own) > 0 {
		options := dhcpOptions(n, subnet)
		if router, err := netip.ParseAddr(own["router"]); err == nil {
			setRoutes(options, subnet.Routes, router)
		}
		maps.Copy(options, own)
		id = fmt.Sprintf("%s IPv%d", p.ID, version)
		part.Rows = append(part.Rows, c.dhcpRow(id, subnet, options))
	}
	part.Rows[0].Columns[fmt.Sprintf("dhcpv%d_options", version)] = ovsdb.UUID(c.Key(DHCPOptions, id).ID)
}
