package traffic

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ferry/ferry/db/networkdb"
)

const maxMisses = 3

// Rule is a security group's rule in words.
type Rule struct {
	ID, GroupID, GroupName string
	// Allows says what the rule lets through, and Lacks why that is not the packet.
	Allows, Lacks string
}

// Admits reports whether a port's own filter lets a connection's first packet through, in one direction.
func (r Rows) Admits(port *networkdb.Port, direction networkdb.Direction, packet Packet) bool {
	check, _, _ := explainer{Rows: r}.checkFirewall(port, direction, packet)
	return check.Passed
}

// inGroup reports whether an address is one of a member's own, or lies in one of a member's address pairs.
func (r Rows) inGroup(groupID string, address netip.Addr) bool {
	paired := func(pair networkdb.AddressPair) bool { return pair.Prefix.Contains(address) }
	return slices.ContainsFunc(r.Ports, func(p networkdb.Port) bool {
		return slices.Contains(p.Groups, groupID) &&
			(slices.Contains(p.IPs, address) || slices.ContainsFunc(p.AddressPairs, paired))
	})
}

func (r Rows) group(id string) *networkdb.SecurityGroup {
	return cmp.Or(find(r.Groups, func(g *networkdb.SecurityGroup) bool { return g.ID == id }), &networkdb.SecurityGroup{})
}

// lacks lists the ways in which a rule falls short of a packet. distance is greater for a rule that is less near.
func (e explainer) lacks(rule *networkdb.SecurityGroupRule, p Packet) (reasons []string, distance int) {
	add := func(weight int, reason string) { reasons, distance = append(reasons, reason), distance+weight }
	switch {
	case rule.IPVersion != version(p.Peer):
		add(4, fmt.Sprintf("it is for IPv%d", rule.IPVersion))
	case rule.RemotePrefix.IsValid() && !rule.RemotePrefix.Contains(p.Peer):
		add(2, fmt.Sprintf("%s is not in %s", p.Peer, rule.RemotePrefix))
	case rule.RemoteGroupID != "" && !e.inGroup(rule.RemoteGroupID, p.Peer):
		add(3, fmt.Sprintf("no port of that group has %s", p.Peer))
	}
	switch protocol := rule.ProtocolNumber; {
	case protocol == nil:
	case *protocol != p.Protocol && (!isICMP(*protocol) || !isICMP(p.Protocol)):
		add(3, "it is for another protocol")
	case rule.PortMin == nil:
	case isICMP(p.Protocol) && (*rule.PortMin != p.Port || rule.PortMax != nil && *rule.PortMax != p.Code):
		add(2, "it is for another kind of ICMP message")
	case hasPorts(p.Protocol) && (p.Port < *rule.PortMin || p.Port > *cmp.Or(rule.PortMax, rule.PortMin)):
		add(2, fmt.Sprint("it leaves out port ", p.Port))
	}
	return reasons, distance
}

// describe words a rule, such as "tcp port 22 from 10.0.0.0/8".
func (e explainer) describe(rule *networkdb.SecurityGroupRule) Rule {
	what := "everything"
	if protocol := rule.ProtocolNumber; protocol != nil {
		what = protocolName(*protocol)
		switch {
		case !hasPorts(*protocol) && !isICMP(*protocol):
			what = "protocol " + what
		case rule.PortMin == nil:
			what = "all " + what
		case isICMP(*protocol) && rule.PortMax != nil:
			what += fmt.Sprintf(" type %d code %d", *rule.PortMin, *rule.PortMax)
		case isICMP(*protocol):
			what += fmt.Sprint(" type ", *rule.PortMin)
		case rule.PortMax == nil || *rule.PortMax == *rule.PortMin:
			what += fmt.Sprint(" port ", *rule.PortMin)
		default:
			what += fmt.Sprintf(" ports %d-%d", *rule.PortMin, *rule.PortMax)
		}
	}
	peer := fmt.Sprintf("any IPv%d address", rule.IPVersion)
	if rule.RemotePrefix.IsValid() {
		peer = rule.RemotePrefix.String()
	} else if rule.RemoteGroupID != "" {
		peer = e.name("group", e.group(rule.RemoteGroupID).Resource)
	}
	return Rule{
		ID: rule.ID, GroupID: rule.GroupID, GroupName: e.group(rule.GroupID).Name,
		Allows: fmt.Sprint(what, " ", preposition(rule.Direction), " ", peer),
	}
}

func preposition(direction networkdb.Direction) string {
	if direction == networkdb.Egress {
		return "to"
	}
	return "from"
}

// checkFirewall returns the first rule that allows the packet, or else the nearest misses.
func (e explainer) checkFirewall(
	port *networkdb.Port, direction networkdb.Direction, p Packet,
) (check Check, allowing *Rule, misses []Rule) {
	check = Check{Stage: StageFirewall, Passed: true}
	switch {
	case !port.UnderOVN():
		check.Detail = "The port is on a flat bridge, which has no firewall."
		return check, nil, nil
	case !port.PortSecurity:
		check.Detail = "The port has port security off, and so no firewall."
		return check, nil, nil
	case direction == networkdb.Egress && p.answersDHCP():
		return Check{
			Stage: StageFirewall, Detail: "A port with port security cannot send to a DHCP client's port.",
		}, nil, nil
	}
	distances := map[string]int{}
	for i := range e.Rules {
		rule := &e.Rules[i]
		if rule.Direction != direction || !slices.Contains(port.Groups, rule.GroupID) {
			continue
		}
		group := e.group(rule.GroupID)
		reasons, distance := e.lacks(rule, p)
		visible, described := e.Caller.CanSee(group.ProjectID), e.describe(rule)
		switch {
		case distance == 0 && !visible:
			check.Detail = "A rule of another project's group allows it."
			return check, nil, nil
		case distance == 0:
			check.Detail = fmt.Sprintf("Rule %s of %s allows %s.", rule.ID, e.name("group", group.Resource), described.Allows)
			if group.Stateless {
				check.Detail += " The group is stateless, so the replies need a rule of their own."
			}
			return check, &described, nil
		case visible && len(reasons) == 1:
			described.Lacks, distances[rule.ID] = reasons[0], distance
			misses = append(misses, described)
		}
	}
	slices.SortStableFunc(misses, func(a, b Rule) int { return distances[a.ID] - distances[b.ID] })
	return e.refusal(port, direction, p), nil, misses[:min(len(misses), maxMisses)]
}

func (e explainer) refusal(port *networkdb.Port, direction networkdb.Direction, p Packet) Check {
	check := Check{Stage: StageFirewall}
	if len(port.Groups) == 0 {
		check.Detail = "The port is in no security group, so nothing is allowed."
		check.Fix = "ferry network group add GROUP " + port.ServerID
		return check
	}
	var names []string
	var target *networkdb.SecurityGroup
	for _, id := range port.Groups {
		group := e.group(id)
		names = append(names, e.name("group", group.Resource))
		// A rule in the default group would also open the project's other servers.
		if e.Caller.CanSee(group.ProjectID) && (target == nil || target.Name == "default") {
			target = group
		}
	}
	slices.Sort(names)
	check.Detail = fmt.Sprintf("No rule of %s allows %s %s %s.",
		strings.Join(slices.Compact(names), " or "), p.Service(), preposition(direction), p.Peer)
	if target != nil {
		check.Fix = fmt.Sprintf("ferry network rule add %s --protocol %s", target.ID, protocolName(p.Protocol))
		if hasPorts(p.Protocol) {
			check.Fix += fmt.Sprint(" --port ", p.Port)
		}
		check.Fix += fmt.Sprintf(" --%s %s", preposition(direction), p.Peer)
	}
	return check
}
