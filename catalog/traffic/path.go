package traffic

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ferry/ferry/db/networkdb"
)

// path is the way from the source to one of the server's ports.
type path struct {
	Check
	// to is the address that the sender uses, and source is the sender's own after any translation.
	to, source netip.Addr
	// sender is the port that has the source address, if the caller may see it.
	sender *networkdb.Port
}

func (p path) open(format string, args ...any) path {
	p.Passed, p.Detail = true, fmt.Sprintf(format, args...)
	return p
}

func (p path) closed(fix, format string, args ...any) path {
	p.Passed, p.Detail, p.Fix = false, fmt.Sprintf(format, args...), fix
	return p
}

func (r Rows) subnetOf(networkID string, address netip.Addr) *networkdb.Subnet {
	return find(r.Subnets, func(s *networkdb.Subnet) bool { return s.NetworkID == networkID && s.CIDR.Contains(address) })
}

// interfaceTo returns a router's interface on the subnet that has an address. An empty networkID means any network.
func (r Rows) interfaceTo(router *networkdb.Router, networkID string, address netip.Addr) *networkdb.Port {
	return find(r.Ports, func(p *networkdb.Port) bool {
		if p.DeviceOwner != networkdb.OwnerRouterInterface || p.DeviceID != router.ID ||
			networkID != "" && p.NetworkID != networkID {
			return false
		}
		subnet := r.subnetOf(p.NetworkID, address)
		return subnet != nil && slices.ContainsFunc(p.IPs, subnet.CIDR.Contains)
	})
}

func (r Rows) routersOf(networkID string, address netip.Addr) (routers []*networkdb.Router) {
	for i := range r.Routers {
		if r.interfaceTo(&r.Routers[i], networkID, address) != nil {
			routers = append(routers, &r.Routers[i])
		}
	}
	return routers
}

// senderOn returns the caller's port with the source address. An empty networkID means any of the project's ports.
func (e explainer) senderOn(networkID string) *networkdb.Port {
	return find(e.Ports, func(p *networkdb.Port) bool {
		return p.ServerID != "" && e.Caller.CanSee(p.ProjectID) && slices.Contains(p.IPs, e.Packet.Peer) &&
			(p.NetworkID == networkID || networkID == "" && p.ProjectID == e.Server.ProjectID)
	})
}

// findPath prefers a way inside the cloud, as a guest does.
func (e explainer) findPath(port *networkdb.Port, fixed netip.Addr) path {
	p := path{Check: Check{Stage: StagePath}, to: fixed, source: e.Packet.Peer}
	floating := e.floatingOf(port, fixed)
	if floating != nil && e.To == floating.Address {
		return e.floatingPath(p, floating)
	}
	subnet := e.subnetOf(port.NetworkID, fixed)
	if subnet == nil {
		return p.closed("", "No subnet of %s has %s.", e.networkName(port.NetworkID), fixed)
	}
	if inside, found := e.insidePath(p, subnet); found {
		return inside
	}
	if floating != nil && !e.To.IsValid() {
		return e.floatingPath(p, floating)
	}
	if outside, found := e.outsidePath(p, subnet); found {
		return outside
	}
	const nothing = "%s is not on the server's subnet %s, and no router joins the two"
	if floating != nil {
		return p.closed("", nothing+". Use the floating address %s.", p.source, subnet.CIDR, floating.Address)
	} else if fixed.Is6() || !port.UnderOVN() || e.senderOn("") != nil {
		return p.closed("", nothing+".", p.source, subnet.CIDR)
	}
	var fix string
	if slices.ContainsFunc(e.routersOf(subnet.NetworkID, fixed), hasGateway) {
		fix = fmt.Sprintf("ferry network floating add %s --to %s", e.Server.ID, fixed)
	}
	return p.closed(fix, nothing+". %s has no floating address.", p.source, subnet.CIDR, fixed)
}

func hasGateway(router *networkdb.Router) bool { return router.GatewayPortID != "" }

// insidePath finds the source on the server's subnet, or one router or one route away.
func (e explainer) insidePath(p path, subnet *networkdb.Subnet) (_ path, found bool) {
	if subnet.CIDR.Contains(p.source) {
		p.sender = e.senderOn(subnet.NetworkID)
		return p.open("%s is on the server's own subnet, %s.", p.source, subnet.CIDR), true
	}
	for _, router := range e.routersOf(subnet.NetworkID, p.to) {
		near, name := e.interfaceTo(router, subnet.NetworkID, p.to), e.name("router", router.Resource)
		if far := e.interfaceTo(router, "", p.source); far != nil {
			p.sender = e.senderOn(far.NetworkID)
			return e.through(p.open("It comes from another subnet, through %s.", name), router, near, far), true
		}
		for _, route := range router.Routes {
			if far := e.interfaceTo(router, "", route.NextHop); far != nil && route.Destination.Contains(p.source) {
				p = p.open("It comes through %s, if the next hop of that router's route forwards it.", name)
				return e.through(p, router, near, far), true
			}
		}
	}
	for _, route := range subnet.Routes {
		if route.Destination.Contains(p.source) {
			return p.open("It comes through %s, the next hop of the subnet's route to %s, if that forwards it.",
				route.NextHop, route.Destination), true
		}
	}
	return p, false
}

// outsidePath finds a way from a physical network to a fixed address. Routers translate only IPv4.
func (e explainer) outsidePath(p path, subnet *networkdb.Subnet) (_ path, found bool) {
	for _, router := range e.routersOf(subnet.NetworkID, p.to) {
		gateway := find(e.Ports, func(port *networkdb.Port) bool { return port.ID == router.GatewayPortID })
		if gateway == nil || router.SNAT && p.to.Is4() ||
			!slices.ContainsFunc(gateway.IPs, func(ip netip.Addr) bool { return ip.Is4() == p.to.Is4() }) {
			continue
		}
		p = p.open("It comes through the gateway of %s, if the physical network routes %s there.",
			e.name("router", router.Resource), subnet.CIDR)
		return e.leaveCloud(e.through(p, router, e.interfaceTo(router, subnet.NetworkID, p.to), gateway)), true
	}
	if network := e.network(subnet.NetworkID); network.Type == networkdb.Geneve || !subnet.Gateway.IsValid() {
		return p, false
	}
	return e.leaveCloud(p.open("It comes through the gateway %s, if that forwards it.", subnet.Gateway)), true
}

func (e explainer) floatingPath(p path, floating *networkdb.FloatingIP) path {
	p.to = floating.Address
	router := find(e.Routers, func(r *networkdb.Router) bool { return r.ID == floating.RouterID })
	if router == nil {
		return p.closed("", "No router serves the floating address %s.", floating.Address)
	}
	p = p.open("It comes to the floating address %s, which %s translates to %s.",
		floating.Address, e.name("router", router.Resource), floating.FixedAddress)
	gateway := find(e.Ports, func(port *networkdb.Port) bool { return port.ID == router.GatewayPortID })
	return e.leaveCloud(e.through(p, router, e.interfaceTo(router, "", floating.FixedAddress), gateway))
}

// through closes a path if the router, or a port or a network that it uses, is disabled.
func (e explainer) through(p path, router *networkdb.Router, ports ...*networkdb.Port) path {
	name, visible := e.name("router", router.Resource), e.Caller.CanSee(router.ProjectID)
	fix := func(kind, id string) string {
		if !visible {
			return ""
		}
		return fmt.Sprintf("openstack %s set --enable %s", kind, id)
	}
	if router.Disabled {
		return p.closed(fix("router", router.ID), "The way leads through %s, which is disabled.", name)
	}
	for _, port := range ports {
		if port != nil && port.Disabled {
			return p.closed(fix("port", port.ID), "The way leads through a disabled port of %s.", name)
		} else if port != nil && e.network(port.NetworkID).Disabled {
			return p.closed("", "The way leads through %s, which is disabled.", e.networkName(port.NetworkID))
		}
	}
	return p
}

// leaveCloud adds the start of a path from outside, if the source is one of the project's own servers. Its router
// gives it another address on the way out, and that is the one which the rules must allow.
func (e explainer) leaveCloud(p path) path {
	p.sender = e.senderOn("")
	if !p.Passed || p.sender == nil {
		return p
	}
	routers := e.routersOf(p.sender.NetworkID, p.source)
	at := slices.IndexFunc(routers, hasGateway)
	if at < 0 && e.network(p.sender.NetworkID).Type != networkdb.Geneve {
		return p
	} else if at < 0 {
		return p.closed("", "%s is on %s, which has no router with a gateway, and so no way to %s.",
			p.source, e.networkName(p.sender.NetworkID), p.to)
	}
	router := routers[at]
	gateway := find(e.Ports, func(port *networkdb.Port) bool { return port.ID == router.GatewayPortID })
	p = e.through(p, router, e.interfaceTo(router, p.sender.NetworkID, p.source), gateway)
	if floating := e.floatingOf(p.sender, p.source); floating != nil {
		p.source = floating.Address
	} else if router.SNAT && p.source.Is4() && gateway != nil && len(gateway.IPs) > 0 && gateway.IPs[0].Is4() {
		p.source = gateway.IPs[0]
	}
	if p.Passed && p.source != e.Packet.Peer {
		p.Detail += fmt.Sprintf(" On its way out, %s becomes %s.", e.Packet.Peer, p.source)
	}
	return p
}
