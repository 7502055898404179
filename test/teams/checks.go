package teams

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/test/apitest"
)

// Pair is two guests of two teams whose networks have the same ranges. Red starts on host1, and Blue on host2.
type Pair struct {
	Red, Blue *Guest
	// common is a shared network, on which Red has the port redCommon from the start.
	common    apitest.Resource
	redCommon Port
}

// NewPair boots the guests. Its teams' names end with suffix.
func (s *Site) NewPair(suffix string) *Pair {
	red, blue := s.NewTeam("red"+suffix), s.NewTeam("blue"+suffix)
	p := &Pair{common: s.Admin.Make("network", `"name": "common", "shared": true`)}
	p.common.NewSubnet("192.168.7.0/24", `, "ip_version": 4`)
	p.common.NewSubnet("fd00:7::/64", `, "ip_version": 6, "enable_dhcp": false`)
	p.redCommon = red.NewPort(p.common, "")
	p.Red, p.Blue = red.Create("host1", "10.0.0.11", p.redCommon), blue.Create("host2", "10.0.0.12")
	p.Red.Await().AwaitLease(p.redCommon)
	p.Blue.Await()
	return p
}

// AreApart shows that the guests cannot reach each other at their own addresses, though their groups allow it.
func (p *Pair) AreApart() {
	red, blue := p.Red, p.Blue
	for _, g := range []*Guest{red, blue} {
		g.Until(fmt.Sprint("SLAAC gives ", g.Port.V6), func() bool {
			return strings.Contains(g.Run("ip -6 address show eth0"), g.Port.V6.String()+"/64")
		})
		g.Reaches(netip.MustParsePrefix(Range4).Addr().Next())
		g.Reaches(netip.MustParsePrefix(Range6).Addr().Next())
	}
	before := blue.pingsReceived()
	for _, address := range []netip.Addr{blue.Port.V4, blue.Port.V6} {
		assert.False(red.T, red.Pings(address), "another team's %s answers", address)
	}
	assert.Equal(red.T, before, blue.pingsReceived(), "another team's ping has arrived")
	red.Reaches(blue.Floating)
	assert.NotEqual(red.T, before, blue.pingsReceived(), "a ping at the floating address is counted")
}

// DropSpoofedPackets plugs Blue into the shared network, where Red then takes the addresses of a third port. Its
// packets arrive only once it is allowed those addresses.
func (p *Pair) DropSpoofedPackets() {
	red, blue, t := p.Red, p.Blue, p.Red.T
	target, neighbour := blue.NewPort(p.common, ""), blue.NewPort(p.common, "")
	blue.Attach(target)
	blue.Run("ip address add %s/64 dev eth1", target.V6)
	red.Run("ip address add %s/64 dev eth1", p.redCommon.V6)
	// The taken addresses are not on that interface, so only a ping that names one is sent from it.
	red.Run("ip address add %s/32 dev lo && ip address add %s/128 dev lo", neighbour.V4, neighbour.V6)
	spoofs := [][2]netip.Addr{{neighbour.V4, target.V4}, {neighbour.V6, target.V6}}
	arrives := func(spoof [2]netip.Addr) bool {
		red.Reaches(spoof[1]) // Red then knows the MAC address, so the spoofed packet is surely sent.
		before := blue.pingsReceived()
		red.Pings(spoof[1], "-I", spoof[0].String())
		return blue.pingsReceived() != before
	}
	for _, spoof := range spoofs {
		assert.False(t, arrives(spoof), "a packet from %s has arrived", spoof[0])
	}
	p.redCommon.As(red.Operator).Set(
		apitest.JSONf(`"allowed_address_pairs": [{"ip_address": %s}, {"ip_address": %s}]`, neighbour.V4, neighbour.V6))
	for _, spoof := range spoofs {
		red.Until(fmt.Sprint("a packet from ", spoof[0], " arrives"), func() bool { return arrives(spoof) })
	}
}

// AnswersOnlyWhereAllowed opens the guest's echo port for good, and its other one for a while. A connection to that
// one stops when its rule is deleted.
func (g *Guest) AnswersOnlyWhereAllowed() {
	g.Allow(guest.EchoPort)
	allowed := g.Dial(guest.EchoPort)
	require.NoError(g.T, Echo(allowed, g.Patience))
	_, err := g.Outside.Dial(g.Floating, guest.OtherEchoPort, g.Silence)
	require.True(g.T, os.IsTimeout(err), "a port that no rule allows must be silent, but: %v", err)

	rule := g.Allow(guest.OtherEchoPort)
	other := g.Dial(guest.OtherEchoPort)
	require.NoError(g.T, Echo(other, g.Patience))
	rule.Delete()
	g.Until("the connection stops", func() bool { return Echo(other, g.Silence) != nil })
	require.NoError(g.T, Echo(allowed, g.Patience), "the connection of another rule goes on")
	// The guest has answered since, so the line is not merely late.
	_ = other.SetDeadline(time.Now().Add(g.Silence / 2))
	_, err = other.Read(make([]byte, 1))
	require.ErrorIs(g.T, err, os.ErrDeadlineExceeded)
}

// KeepsConnectionsThroughALiveMove has three connections through the floating address: a busy one and a quiet one
// that come from outside, and one that the guest has opened and on which it only receives. No rule lets in the
// packets of that one, so the new host must know of it.
func (g *Guest) KeepsConnectionsThroughALiveMove(to string) {
	t, busy, quiet := g.T, g.Dial(guest.EchoPort), g.Dial(guest.EchoPort)
	require.NoError(t, Echo(quiet, g.Patience))
	listener, err := g.Outside.Listen(g.Gateway())
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	g.Run(": >/received; nc %s %d -e sh -c 'cat >>/received' >/dev/null 2>&1 &", g.Gateway(),
		netip.MustParseAddrPort(listener.Addr().String()).Port())
	_ = listener.SetDeadline(time.Now().Add(g.Patience))
	feed, err := listener.AcceptTCP()
	require.NoError(t, err)
	defer func() { _ = feed.Close() }()
	require.NoError(t, feed.SetKeepAlive(false))
	assert.Equal(t, g.Floating, netip.MustParseAddrPort(feed.RemoteAddr().String()).Addr())
	receives := func(word string) {
		_, err := fmt.Fprintln(feed, word)
		require.NoError(t, err)
		g.Until("the guest receives "+word, func() bool { return strings.HasSuffix(g.Run("cat /received"), word) })
	}
	receives("before")

	var talking errgroup.Group
	var longest time.Duration
	moving, moved := context.WithCancel(t.Context())
	defer moved()
	talking.Go(func() error {
		for backoff.Sleep(moving, g.Silence/50) == nil {
			began := time.Now()
			if err := Echo(busy, g.Patience); err != nil {
				return err
			}
			longest = max(longest, time.Since(began))
		}
		return nil
	})
	g.Does(apitest.MigrateLiveTo(to), "ACTIVE")
	require.Equal(t, to, g.Server.Host())
	moved()
	require.NoError(t, talking.Wait(), "the busy connection")
	t.Logf("the longest echo during the move took %s", longest.Round(time.Millisecond))
	require.NoError(t, Echo(busy, g.Patience), "the busy connection")
	receives("after")

	// Packets of the full size show that the MTU suits the tunnel.
	sent, back := make([]byte, 32<<10), make([]byte, 32<<10)
	_, _ = rand.Read(sent)
	_ = quiet.SetDeadline(time.Now().Add(g.Patience))
	_, writeErr := quiet.Write(sent)
	_, err = io.ReadFull(quiet, back)
	require.NoError(t, cmp.Or(writeErr, err), "the quiet connection")
	require.True(t, bytes.Equal(sent, back))
}
