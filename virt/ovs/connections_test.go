package ovs

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
)

// startSwitch runs a real Open vSwitch whose datapath has no devices, so that it needs no privileges.
func startSwitch(t *testing.T) Switch {
	dir, err := os.MkdirTemp("", "ferry-ovs") // A test's own directory is too long for a socket's path.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s, database := Switch{RunDir: dir}, filepath.Join(dir, "conf.db")
	_, err = process.Run(t.Context(), "ovsdb-tool", "create", database, "/usr/share/openvswitch/vswitch.ovsschema")
	require.NoError(t, err)
	start := func(program string, args ...string) {
		cmd, err := s.Command(context.Background(), program)
		require.NoError(t, err)
		cmd.Args = append([]string{program, "--verbose=syslog:off", "--pidfile"}, args...)
		child, err := process.Start(cmd)
		require.NoError(t, err)
		t.Cleanup(func() { _ = child.Stop(time.Second) })
	}
	start("ovsdb-server", database, "--remote=punix:db.sock")
	require.Eventually(t, s.Present, time.Minute, 10*time.Millisecond)
	start("ovs-vswitchd", "--enable-dummy=override", "--disable-system", "--disable-system-route")
	_, err = s.Vsctl(t.Context(), "--retry", "add-br", IntegrationBridge,
		"--", "set-fail-mode", IntegrationBridge, "secure")
	require.NoError(t, err)
	return s
}

func TestConnectionsThatAreTrackedCanBeListed(t *testing.T) {
	s, ctx, end := startSwitch(t), t.Context(), netip.MustParseAddrPort
	open := []Connection{
		{From: end("192.0.2.1:40000"), To: end("198.51.100.7:443")},
		{From: end("[2001:db8::1]:65535"), To: end("[2001:db8::ffff]:22")},
		{UDP: true, From: end("198.51.100.7:53"), To: end("192.0.2.1:1")},
		{UDP: true, From: end("[2001:db8::1]:5000"), To: end("[2001:db8::2]:5001")},
	}
	require.NoError(t, s.Track(ctx, 7, open))
	blocked := Connection{From: end("192.0.2.1:40001"), To: end("198.51.100.7:443")}
	_, err := s.Ofctl(ctx, "packet-out", IntegrationBridge,
		fmt.Sprintf("in_port=controller packet=%x actions=ct(commit,zone=7,exec(set_field:1->ct_mark))", blocked.frame()))
	require.NoError(t, err)

	listed, err := s.Connections(ctx, 7)
	require.NoError(t, err)
	assert.ElementsMatch(t, open, listed, "one whose rule is gone is left behind")
	dump, err := s.Appctl(ctx, "dpctl/dump-conntrack")
	require.NoError(t, err)
	assert.Contains(t, dump, "dport=40000),zone=7,protoinfo=(state=ESTABLISHED)")
	assert.Contains(t, dump, "dport=40001),zone=7,mark=1")
	listed, err = s.Connections(ctx, 8)
	require.NoError(t, err)
	assert.Empty(t, listed)
	assert.ErrorContains(t, s.Track(ctx, 7, []Connection{{From: open[0].From, To: open[1].To}}), "no connection")
}

func TestAPortIsWiredOnceItHasFlowsAndAZone(t *testing.T) {
	s, ctx := startSwitch(t), t.Context()
	wired := func() Zone {
		zone, err := s.zoneIfWired(ctx, "a-port")
		require.NoError(t, err)
		return zone
	}
	assert.Zero(t, wired())
	_, err := s.Vsctl(ctx, "add-port", IntegrationBridge, "tap0", "--", "set", "Interface", "tap0",
		"external_ids:iface-id=a-port", "--", "set", "Bridge", IntegrationBridge, "external_ids:ct-zone-a-port=12")
	require.NoError(t, err)
	assert.Zero(t, wired())
	_, err = s.Ofctl(ctx, "add-flow", IntegrationBridge, "table=0,in_port=tap0,actions=resubmit(,8)")
	require.NoError(t, err)
	zone, err := s.AwaitWired(ctx, "a-port")
	require.NoError(t, err)
	assert.Equal(t, Zone(12), zone)
}
