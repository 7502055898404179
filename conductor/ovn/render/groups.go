package render

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/db/networkdb"
)

// No rule overrides what is forbidden, and only an exception does.
const dropPriority, allowPriority, forbidPriority, exceptPriority = 1001, 1002, 1003, 1004

// side has OVN's words for one direction.
type side struct{ direction, port, own, peer string }

var sides = map[networkdb.Direction]side{
	networkdb.Ingress: {"to-lport", "outport", "dst", "src"},
	networkdb.Egress:  {"from-lport", "inport", "src", "dst"},
}

// symbol makes a name that a match can hold, which a hyphen would end.
func symbol(id string) string { return "ferry_" + strings.ReplaceAll(id, "-", "_") }

func (c *Cloud) acl(id string, direction networkdb.Direction, priority int, match, action string) Row {
	return c.row(ACL, id, ovsdb.Row{
		"direction": ovsdb.String(sides[direction].direction), "priority": ovsdb.Int(priority),
		"match": ovsdb.String(match), "action": ovsdb.String(action),
	})
}

// dropID stands for the group of all ports that have port security.
const dropID = "drop"

// base drops IP only. ovn-northd lets neighbour discovery, MLD and its own answers to DHCP through before any ACL.
func (c *Cloud) base() []Part {
	name := symbol(c.ID.String() + "_" + dropID)
	group := c.row(PortGroup, dropID, ovsdb.Row{"name": ovsdb.String(name)})
	part := Part{Rows: []Row{group}}
	for _, direction := range []networkdb.Direction{networkdb.Ingress, networkdb.Egress} {
		match := fmt.Sprintf("%s == @%s && ip", sides[direction].port, name)
		part.add(c.acl(dropID+" "+string(direction), direction, dropPriority, match, "drop"), group.Key, "acls")
	}
	// A guest that posed as its network's DHCP server would get its neighbours' traffic.
	answers := fmt.Sprintf("inport == @%s && ((ip4 && udp.dst == 68) || (ip6 && udp.dst == 546))", name)
	part.add(c.acl(dropID+" "+answersID, networkdb.Egress, forbidPriority, answers, "drop"), group.Key, "acls")
	return []Part{part}
}

const answersID = "DHCP answers"

func (c *Cloud) dropLinks() (links []Link) {
	for _, id := range []string{string(networkdb.Ingress), string(networkdb.Egress), answersID} {
		acl := c.Key(ACL, dropID+" "+id)
		links = append(links, Link{c.Key(PortGroup, dropID), "acls", ovsdb.UUID(acl.ID)})
	}
	return links
}

// membersID stands for the addresses of a group's ports. OVN's own sets would lack their address pairs.
func membersID(groupID string, version int) string {
	return fmt.Sprintf("%s_members%d", groupID, version)
}

func (c *Cloud) group(g *Group) []Part {
	if g == nil {
		return nil
	}
	group := c.row(PortGroup, g.ID, ovsdb.Row{"name": ovsdb.String(symbol(g.ID))})
	parts := []Part{{Rows: []Row{group}}}
	for _, version := range []int{4, 6} {
		id := membersID(g.ID, version)
		parts[0].Rows = append(parts[0].Rows, c.row(AddressSet, id, ovsdb.Row{"name": ovsdb.String(symbol(id))}))
	}
	action := "allow-related"
	if g.Stateless {
		action = "allow-stateless"
	}
	for _, rule := range g.Rules {
		if rule.RemoteGroupID == "" || c.Groups[rule.RemoteGroupID] != nil {
			parts = append(parts,
				child(c.acl(rule.ID, rule.Direction, allowPriority, match(rule), action), group.Key, "acls"))
		}
	}
	return parts
}

// transports names the protocols that have ports, and icmps gives the number of ICMP in each version of IP.
var (
	transports = map[int]string{6: "tcp", 17: "udp", 132: "sctp"}
	icmps      = map[int]int{4: 1, 6: 58}
)

func match(rule networkdb.SecurityGroupRule) string {
	var terms []string
	term := func(format string, args ...any) { terms = append(terms, fmt.Sprintf(format, args...)) }
	side, version := sides[rule.Direction], rule.IPVersion
	term("%s == @%s && ip%d", side.port, symbol(rule.GroupID), version)
	if rule.RemotePrefix.Bits() > 0 {
		term("ip%d.%s == %s", version, side.peer, prefixText(rule.RemotePrefix))
	}
	if rule.RemoteGroupID != "" {
		term("ip%d.%s == $%s", version, side.peer, symbol(membersID(rule.RemoteGroupID, version)))
	}
	bound := func(field, relation string, value *int) {
		if value != nil {
			term("%s %s %d", field, relation, *value)
		}
	}
	switch protocol := rule.ProtocolNumber; {
	case protocol == nil:
	case *protocol == icmps[version]:
		icmp := fmt.Sprint("icmp", version)
		term("%s", icmp)
		bound(icmp+".type", "==", rule.PortMin)
		bound(icmp+".code", "==", rule.PortMax)
	case transports[*protocol] != "":
		name := transports[*protocol]
		term("%s", name)
		if rule.PortMin != nil && rule.PortMax != nil && *rule.PortMin == *rule.PortMax {
			bound(name+".dst", "==", rule.PortMin)
			break
		}
		bound(name+".dst", ">=", rule.PortMin)
		bound(name+".dst", "<=", rule.PortMax)
	case rule.PortMin != nil || rule.PortMax != nil:
		term("0") // The API refuses such a rule. Leaving out its ports would allow more than it says.
	default:
		term("ip.proto == %d", *protocol)
	}
	return strings.Join(terms, " && ")
}

// prefixText clears the host's bits, which OVN refuses in a match.
func prefixText(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.Masked().String()
}

func versionOf(ip netip.Addr) int {
	if ip.Is4() {
		return 4
	}
	return 6
}
