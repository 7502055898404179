package traffic

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

// These are IANA's numbers of the protocols that have ports or types.
const (
	ICMP   = 1
	TCP    = 6
	UDP    = 17
	ICMPv6 = 58
	SCTP   = 132
)

// These are the ICMP types of a ping.
const echoRequest, echoRequestV6 = 8, 128

var protocolNames = map[int]string{ICMP: "icmp", TCP: "tcp", UDP: "udp", ICMPv6: "icmp", SCTP: "sctp"}

// Packet is what a rule looks at.
type Packet struct {
	// Peer is the source of a packet that arrives, and the destination of one that leaves.
	Peer     netip.Addr
	Protocol int
	// Port is the destination port. For ICMP it is the type, which Code goes with.
	Port, Code int
}

func hasPorts(protocol int) bool { return protocol == TCP || protocol == UDP || protocol == SCTP }

func isICMP(protocol int) bool { return protocol == ICMP || protocol == ICMPv6 }

func (p Packet) answersDHCP() bool {
	return p.Protocol == UDP && (p.Peer.Is4() && p.Port == 68 || p.Peer.Is6() && p.Port == 546)
}

func protocolName(protocol int) string {
	if name, known := protocolNames[protocol]; known {
		return name
	}
	return strconv.Itoa(protocol)
}

// NewPacket reads a protocol's name or number. ICMP means a ping, and a port of 0 means that none was given.
func NewPacket(from netip.Addr, protocol string, port int64) (Packet, error) {
	p := Packet{Peer: from, Protocol: -1, Port: int(port)}
	for number, name := range protocolNames {
		if strings.EqualFold(protocol, name) {
			p.Protocol = number
		}
	}
	if number, err := strconv.ParseUint(protocol, 10, 8); err == nil && number > 0 {
		p.Protocol = int(number)
	}
	switch {
	case p.Protocol < 0:
		return p, fault.New(fault.Invalid,
			"The protocol is %.40q, but must be tcp, udp, sctp, icmp or a number from 1 to 255.", protocol)
	case hasPorts(p.Protocol) && (port < 1 || port > 65535):
		return p, fault.New(fault.Invalid, "Protocol %s needs a port from 1 to 65535.", protocolName(p.Protocol))
	case !hasPorts(p.Protocol) && port != 0:
		return p, fault.New(fault.Invalid, "Protocol %s has no ports.", protocolName(p.Protocol))
	case isICMP(p.Protocol) && from.Is4():
		p.Protocol, p.Port = ICMP, echoRequest
	case isICMP(p.Protocol):
		p.Protocol, p.Port = ICMPv6, echoRequestV6
	}
	return p, nil
}

// Service says what the packet asks for, such as "tcp port 22".
func (p Packet) Service() string {
	switch {
	case hasPorts(p.Protocol):
		return fmt.Sprintf("%s port %d", protocolName(p.Protocol), p.Port)
	case p.Protocol == ICMP && p.Port == echoRequest, p.Protocol == ICMPv6 && p.Port == echoRequestV6:
		return "ping"
	case isICMP(p.Protocol):
		return fmt.Sprint("icmp type ", p.Port)
	}
	return fmt.Sprint("protocol ", p.Protocol)
}
