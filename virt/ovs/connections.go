package ovs

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/process"
)

const wiredPoll = 20 * time.Millisecond

// Zone is the part of the host's connection tracking in which OVN keeps one port's connections.
type Zone uint16

// Connection is a TCP or UDP connection that a port's firewall has let through. From is the end that opened it.
type Connection struct {
	UDP  bool           `json:"udp,omitempty"`
	From netip.AddrPort `json:"from"`
	To   netip.AddrPort `json:"to"`
}

// ZoneOf returns a port's zone, or 0 if ovn-controller has given it none.
func (s Switch) ZoneOf(ctx context.Context, portID string) (Zone, error) {
	text, err := s.Vsctl(ctx, "--if-exists", "get", "Bridge", IntegrationBridge, "external_ids:ct-zone-"+portID)
	if text = strings.Trim(text, "\"\n"); err != nil || text == "" {
		return 0, err
	}
	zone, err := strconv.ParseUint(text, 10, 16)
	return Zone(zone), err
}

// AwaitWired returns a port's zone once ovn-controller has installed the flows for the port's interface.
func (s Switch) AwaitWired(ctx context.Context, portID string) (Zone, error) {
	for {
		zone, err := s.zoneIfWired(ctx, portID)
		if zone != 0 || err != nil {
			return zone, err
		}
		if err := backoff.Sleep(ctx, wiredPoll); err != nil {
			return 0, err
		}
	}
}

func (s Switch) zoneIfWired(ctx context.Context, portID string) (Zone, error) {
	numbers, err := s.Vsctl(ctx, "--bare", "--columns=ofport", "find", "Interface", "external_ids:iface-id="+portID,
		"ofport>0")
	if err != nil {
		return 0, err
	}
	for number := range strings.FieldsSeq(numbers) {
		flows, err := s.Ofctl(ctx, "--protocols=OpenFlow15", "--no-stats", "dump-flows", IntegrationBridge,
			"table=0,in_port="+number)
		if err != nil {
			return 0, err
		} else if strings.Contains(flows, "actions=") {
			return s.ZoneOf(ctx, portID)
		}
	}
	return 0, nil
}

var (
	trackedEnds = regexp.MustCompile(`^(tcp|udp),orig=\(src=([^,]+),dst=([^,]+),sport=(\d+),dport=(\d+)\)`)
	trackedMark = regexp.MustCompile(`,mark=(\d+)`)
	// A connection that one end has closed may still carry data the other way.
	trackedClosed = regexp.MustCompile(`state=(CLOSED|TIME_WAIT|LAST_ACK)\)`)
)

// Connections lists a zone's open connections.
func (s Switch) Connections(ctx context.Context, zone Zone) (open []Connection, err error) {
	dump, err := s.Appctl(ctx, "dpctl/dump-conntrack", fmt.Sprint("zone=", zone))
	for line := range strings.Lines(dump) {
		ends := trackedEnds.FindStringSubmatch(line)
		if ends == nil || trackedClosed.MatchString(line) || isBlocked(line) {
			continue
		}
		from, fromErr := netip.ParseAddrPort(net.JoinHostPort(ends[2], ends[4]))
		to, toErr := netip.ParseAddrPort(net.JoinHostPort(ends[3], ends[5]))
		if err := cmp.Or(fromErr, toErr); err != nil {
			return nil, err
		}
		open = append(open, Connection{UDP: ends[1] == "udp", From: from, To: to})
	}
	return open, err
}

// isBlocked reports whether OVN has marked the connection as one whose rule is gone.
func isBlocked(line string) bool {
	mark := trackedMark.FindStringSubmatch(line)
	if mark == nil {
		return false
	}
	bits, _ := strconv.ParseUint(mark[1], 10, 32) // The pattern allows only digits.
	return bits&1 != 0
}

// Track adds connections to a zone. Open vSwitch has no command for that, so it is shown packets of each, which go
// nowhere else. It takes three to make a connection count as established.
func (s Switch) Track(ctx context.Context, zone Zone, connections []Connection) error {
	var packets strings.Builder
	for _, c := range connections {
		if !c.From.IsValid() || !c.To.IsValid() || c.From.Addr().Is4() != c.To.Addr().Is4() {
			return fmt.Errorf("there can be no connection from %s to %s", c.From, c.To)
		}
		request, reply := c.frame(), Connection{UDP: c.UDP, From: c.To, To: c.From}.frame()
		for _, frame := range [][]byte{request, reply, request} {
			fmt.Fprintf(&packets, "packet-out in_port=controller packet=%x actions=ct(commit,zone=%d)\n", frame, zone)
		}
	}
	cmd, err := s.Command(ctx, "ovs-ofctl", "--protocols=OpenFlow15", "bundle", IntegrationBridge, "-")
	if err != nil {
		return err
	}
	cmd.Stdin = strings.NewReader(packets.String())
	_, err = process.Output(cmd)
	return err
}
