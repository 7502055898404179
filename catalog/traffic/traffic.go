// Package traffic says whether a connection gets in to a server, and what decides. It reads only the database's rows,
// and sends no packet. Not for import by other programs.
package traffic

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Rows hold at least what bears on a question. The ports have their addresses and groups.
type Rows struct {
	Networks    []networkdb.Network
	Subnets     []networkdb.Subnet
	Ports       []networkdb.Port
	Groups      []networkdb.SecurityGroup
	Rules       []networkdb.SecurityGroupRule
	Routers     []networkdb.Router
	FloatingIPs []networkdb.FloatingIP
}

// Question asks about the first packet of a connection to a server.
type Question struct {
	// Caller is told nothing of the resources that it may not see.
	Caller cloud.Caller
	Server serverdb.Server
	Packet Packet
	// To is one of the server's fixed or floating addresses. If it is zero, the one that fares best is taken.
	To netip.Addr
}

// Stage names a thing that can stop a packet.
type Stage string

// These are in the order of an answer's checks. Sender is there only if the caller's own port has the source address.
const (
	StageServer   Stage = "server"
	StagePort     Stage = "port"
	StagePath     Stage = "path"
	StageSender   Stage = "sender"
	StageFirewall Stage = "firewall"
)

// Check is what one stage does with the packet.
type Check struct {
	Stage  Stage
	Passed bool
	Detail string
	// Fix is a command that would let the packet pass this stage.
	Fix string
}

// Answer is the packet's fate on its way to one address.
type Answer struct {
	PortID string
	// To is the address that the sender uses. Source is the sender's address as the firewall sees it.
	To, Source netip.Addr
	Checks     []Check
	// Rule is the one that lets the packet in. If there is none, Misses are those that come nearest.
	Rule   *Rule
	Misses []Rule
	// Others are the server's other addresses.
	Others []netip.Addr
}

// Allowed reports whether the packet gets in.
func (a Answer) Allowed() bool {
	return !slices.ContainsFunc(a.Checks, func(c Check) bool { return !c.Passed })
}

// Passed reports whether a stage lets the packet through, whatever the others do.
func (a Answer) Passed(stage Stage) bool {
	return !slices.ContainsFunc(a.Checks, func(c Check) bool { return c.Stage == stage && !c.Passed })
}

// rank puts an address that is reached before one that has a path, and that before the rest.
func (a Answer) rank() int {
	switch {
	case a.Allowed():
		return 0
	case a.Passed(StagePath):
		return 1
	}
	return 2
}

type explainer struct {
	Rows
	Question
}

// Explain answers a question from the rows alone.
func Explain(rows Rows, q Question) (Answer, error) {
	e := explainer{rows, q}
	var answers []Answer
	var addresses []netip.Addr
	for i := range rows.Ports {
		port := &rows.Ports[i]
		if port.ServerID != q.Server.ID {
			continue
		}
		for _, fixed := range port.IPs {
			own := []netip.Addr{fixed}
			for _, floating := range rows.FloatingIPs {
				if floating.PortID == port.ID && floating.FixedAddress == fixed {
					own = append(own, floating.Address)
				}
			}
			addresses = append(addresses, own...)
			if fixed.Is4() == q.Packet.Peer.Is4() && (!q.To.IsValid() || slices.Contains(own, q.To)) {
				answers = append(answers, e.answer(port, fixed))
			}
		}
	}
	if q.To.IsValid() && !slices.Contains(addresses, q.To) {
		return Answer{}, fault.New(fault.Invalid, "Server %s does not have the address %s. It has %s.",
			q.Server.Name, q.To, cmp.Or(list(addresses), "none"))
	}
	best := Answer{Source: q.Packet.Peer, Checks: []Check{e.checkServer(), {
		Stage: StagePath, Detail: fmt.Sprintf("The server has no IPv%d address.", version(q.Packet.Peer)),
	}}}
	if len(answers) > 0 {
		best = slices.MinFunc(answers, func(a, b Answer) int { return a.rank() - b.rank() })
	}
	best.Others = slices.DeleteFunc(addresses, func(address netip.Addr) bool { return address == best.To })
	return best, nil
}

func (e explainer) answer(port *networkdb.Port, fixed netip.Addr) Answer {
	way := e.findPath(port, fixed)
	a := Answer{
		PortID: port.ID, To: way.to, Source: way.source, Checks: []Check{e.checkServer(), e.checkPort(port), way.Check},
	}
	if way.Passed && way.sender != nil {
		a.Checks = append(a.Checks, e.checkSender(way.sender, way.to))
	}
	arriving := e.Packet
	arriving.Peer = way.source
	var firewall Check
	firewall, a.Rule, a.Misses = e.checkFirewall(port, networkdb.Ingress, arriving)
	a.Checks = append(a.Checks, firewall)
	return a
}

func (e explainer) checkServer() Check {
	s := e.Server
	if s.Running && s.PausedState == "" {
		return Check{Stage: StageServer, Passed: true, Detail: "The guest is running."}
	}
	check := Check{Stage: StageServer, Detail: fmt.Sprintf("The server is %s, so its guest is not running.", s.Status())}
	if s.VMState == cloud.Stopped {
		check.Fix = "ferry server start " + s.ID
	}
	return check
}

func (e explainer) checkPort(port *networkdb.Port) Check {
	check := Check{Stage: StagePort}
	name := fmt.Sprintf("Port %s on %s", port.ID, e.networkName(port.NetworkID))
	switch {
	case port.Disabled:
		check.Detail, check.Fix = name+" is disabled.", "openstack port set --enable "+port.ID
	case e.network(port.NetworkID).Disabled:
		check.Detail = name + " is DOWN, because the network is disabled."
	case port.UnderOVN() && port.Problem != "":
		check.Detail = name + " is DOWN: " + port.Problem
	case !e.Server.Running:
		check.Passed, check.Detail = true, name+" is enabled, and DOWN until the guest runs."
	case port.UnderOVN() && !port.Up:
		check.Detail = name + " is DOWN: OVN has not reported it up."
	default:
		check.Passed, check.Detail = true, name+" is ACTIVE."
	}
	return check
}

func (e explainer) checkSender(sender *networkdb.Port, to netip.Addr) Check {
	leaving := e.Packet
	leaving.Peer = to
	check, _, _ := e.checkFirewall(sender, networkdb.Egress, leaving)
	if sender.Disabled {
		check = Check{Detail: "It is disabled.", Fix: "openstack port set --enable " + sender.ID}
	}
	check.Stage, check.Detail = StageSender, fmt.Sprintf("%s is port %s. %s", e.Packet.Peer, sender.ID, check.Detail)
	return check
}

func find[Row any](rows []Row, matches func(*Row) bool) *Row {
	for i := range rows {
		if matches(&rows[i]) {
			return &rows[i]
		}
	}
	return nil
}

func (r Rows) network(id string) *networkdb.Network {
	return cmp.Or(find(r.Networks, func(n *networkdb.Network) bool { return n.ID == id }), &networkdb.Network{})
}

// floatingOf prefers the address that was asked about, since a fixed address may have one on each external network.
func (e explainer) floatingOf(port *networkdb.Port, fixed netip.Addr) *networkdb.FloatingIP {
	leads := func(f *networkdb.FloatingIP) bool { return f.PortID == port.ID && f.FixedAddress == fixed }
	asked := func(f *networkdb.FloatingIP) bool { return leads(f) && f.Address == e.To }
	return cmp.Or(find(e.FloatingIPs, asked), find(e.FloatingIPs, leads))
}

// name calls a thing by its name, unless that is another project's to know.
func (e explainer) name(kind string, thing networkdb.Resource) string {
	if !e.Caller.CanSee(thing.ProjectID) {
		return "another project's " + kind
	}
	return kind + " " + cmp.Or(thing.Name, thing.ID)
}

func (e explainer) networkName(id string) string {
	n := e.network(id)
	if n.Shared || n.External {
		return "network " + cmp.Or(n.Name, n.ID)
	}
	return e.name("network", n.Resource)
}

func version(address netip.Addr) int {
	if address.Is4() {
		return 4
	}
	return 6
}

func list(addresses []netip.Addr) (text string) {
	for i, address := range addresses {
		if i > 0 {
			text += ", "
		}
		text += address.String()
	}
	return text
}
