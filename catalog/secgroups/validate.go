package secgroups

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/db/networkdb"
)

// These are IANA's numbers.
const (
	icmp   = 1
	tcp    = 6
	udp    = 17
	icmpv6 = 58
	sctp   = 132
)

const maxPort = math.MaxUint16

// protocolNumbers has the names that Neutron knows. It takes the number 0 to mean any protocol.
var protocolNumbers = map[string]int{
	"any": 0, "ip": 0, "icmp": icmp, "igmp": 2, "ipip": 4, "tcp": tcp, "egp": 8, "udp": udp, "dccp": 33,
	"ipv6-encap": 41, "ipv6-route": 43, "ipv6-frag": 44, "rsvp": 46, "gre": 47, "esp": 50, "ah": 51,
	"ipv6-icmp": icmpv6, "icmpv6": icmpv6, "ipv6-nonxt": 59, "ipv6-opts": 60, "ospf": 89, "vrrp": 112, "pgm": 113,
	"sctp": sctp, "udplite": 136,
}

var (
	onlyIPv6 = []int{43, 44, icmpv6, 59, 60}
	// Open vSwitch reads past these headers of IPv6, and matches the protocol that follows them.
	skippedHeaders = []int{43, 51, 60}
)

// RuleSpec is a rule as its user gave it. An empty text or a nil number leaves that part open.
type RuleSpec struct {
	GroupID                        string
	Direction, EtherType, Protocol string
	PortMin, PortMax               *int
	RemotePrefix, RemoteGroupID    string
}

// parse checks all that needs no other row. A rule that passes is one that OVN can take.
func (s *RuleSpec) parse() (rule networkdb.SecurityGroupRule, err error) {
	rule = networkdb.SecurityGroupRule{
		GroupID: s.GroupID, Direction: networkdb.Direction(s.Direction),
		PortMin: s.PortMin, PortMax: s.PortMax, RemoteGroupID: s.RemoteGroupID,
	}
	rule.IPVersion = map[string]int{"": 4, "ipv4": 4, "ipv6": 6}[strings.ToLower(s.EtherType)]
	switch {
	case rule.Direction != networkdb.Ingress && rule.Direction != networkdb.Egress:
		return rule, networkdb.Invalid("The direction must be ingress or egress, not %q.", s.Direction)
	case rule.IPVersion == 0:
		return rule, networkdb.Invalid("The ethertype must be IPv4 or IPv6, not %q.", s.EtherType)
	case s.RemotePrefix != "" && s.RemoteGroupID != "":
		return rule, networkdb.Invalid("Only one of remote_ip_prefix and remote_group_id may be given.")
	}
	if rule.Protocol, rule.ProtocolNumber, err = parseProtocol(s.Protocol, rule.IPVersion); err != nil {
		return rule, err
	}
	rule.RemotePrefix, err = parsePrefix(s.RemotePrefix, rule.IPVersion)
	return rule, cmp.Or(checkPorts(&rule), err)
}

// parseProtocol returns the protocol as it is to be shown, and its number, which is nil for any protocol.
func parseProtocol(text string, ipVersion int) (string, *int, error) {
	name := strings.ToLower(text)
	number, named := protocolNumbers[name]
	if !named && name != "" {
		parsed, err := strconv.ParseUint(name, 10, 8)
		if err != nil {
			return "", nil, networkdb.Invalid("The protocol %q is not supported. Give a number from 0 to 255, or one of %s.",
				text, strings.Join(slices.Sorted(maps.Keys(protocolNumbers)), ", "))
		}
		name, number = strconv.Itoa(int(parsed)), int(parsed)
	}
	switch {
	case number == 0:
		return name, nil, nil
	case ipVersion == 4 && slices.Contains(onlyIPv6, number):
		return "", nil, networkdb.Invalid("Invalid ethertype IPv4 for protocol %s, which only IPv6 has.", name)
	case ipVersion == 6 && slices.Contains(skippedHeaders, number):
		return "", nil, networkdb.Invalid(
			"OVN cannot match protocol %s, which is an extension header in IPv6. Allow the protocol that follows it.", name)
	case ipVersion == 6 && (number == icmp || number == icmpv6):
		// As in Neutron, ICMP in a rule for IPv6 means ICMPv6.
		if named {
			return "ipv6-icmp", new(icmpv6), nil
		}
		number = icmpv6
		name = strconv.Itoa(number)
	}
	return name, &number, nil
}

// parsePrefix keeps any host bits, because clients compare the prefix with what they sent.
func parsePrefix(text string, ipVersion int) (netip.Prefix, error) {
	if text == "" {
		return netip.Prefix{}, nil
	}
	prefix, err := netip.ParsePrefix(text)
	if ip, notBare := netip.ParseAddr(text); notBare == nil && ip.Zone() == "" {
		prefix, err = netip.PrefixFrom(ip, ip.BitLen()), nil
	}
	switch {
	case err != nil || prefix.Addr().Is4In6():
		return prefix, networkdb.Invalid("The remote prefix %q is not an address or a range such as 10.0.0.0/24.", text)
	case prefix.Addr().Is4() != (ipVersion == 4):
		return prefix, networkdb.Invalid("Conflicting value ethertype IPv%d for CIDR %s.", ipVersion, prefix)
	}
	return prefix, nil
}

func isICMP(rule *networkdb.SecurityGroupRule) bool {
	return rule.ProtocolNumber != nil && (*rule.ProtocolNumber == icmp || *rule.ProtocolNumber == icmpv6)
}

// HasPorts reports whether a rule's protocol is one whose ports OVN can match.
func HasPorts(rule *networkdb.SecurityGroupRule) bool {
	return rule.ProtocolNumber != nil && slices.Contains([]int{tcp, udp, sctp}, *rule.ProtocolNumber)
}

// NamesPorts is HasPorts for a protocol as a user gives it.
func NamesPorts(protocol string) bool {
	_, number, _ := parseProtocol(protocol, 4)
	return HasPorts(&networkdb.SecurityGroupRule{ProtocolNumber: number})
}

// checkPorts has some of Neutron's words, which its clients look for.
func checkPorts(rule *networkdb.SecurityGroupRule) error {
	low, high := rule.PortMin, rule.PortMax
	switch {
	case low == nil && high == nil:
		return nil
	case rule.ProtocolNumber == nil:
		return networkdb.Invalid("A rule with a port range must also name a protocol.")
	case isICMP(rule):
		return checkICMP(low, high)
	case !HasPorts(rule):
		return networkdb.Invalid("Invalid protocol %s for a port range: OVN can match ports only for TCP, UDP and SCTP.",
			rule.Protocol)
	}
	for _, port := range []*int{low, high} {
		if port != nil && (*port < 1 || *port > maxPort) {
			return networkdb.Invalid("Invalid value for port %d: it must be from 1 to %d.", *port, maxPort)
		}
	}
	if low == nil || high == nil || *low > *high {
		return networkdb.Invalid("A port range needs both of its ends, and port_range_min must be <= port_range_max.")
	}
	return nil
}

func checkICMP(kind, code *int) error {
	switch {
	case kind == nil:
		return networkdb.Invalid(
			"ICMP code (port-range-max) %d is given, but ICMP type (port-range-min) is missing.",
			*code,
		)
	case *kind < 0 || *kind > math.MaxUint8:
		return networkdb.Invalid("Invalid value for ICMP type (port_range_min) %d: it must be from 0 to 255.", *kind)
	case code != nil && (*code < 0 || *code > math.MaxUint8):
		return networkdb.Invalid("Invalid value for ICMP code (port_range_max) %d: it must be from 0 to 255.", *code)
	}
	return nil
}
