package teams

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
)

// Guest is a server with a port on its team's network, and a floating address.
type Guest struct {
	*Team
	// Server is as the team's operator sees it.
	Server   apitest.Server
	Port     Port
	Floating netip.Addr
}

// Create requests a guest with an address of Range4 on a host, and with any further ports. Await waits for it.
func (t *Team) Create(host, address string, more ...Port) *Guest {
	g := &Guest{Team: t}
	g.Port = t.NewPort(t.Network,
		apitest.JSONf(`, "fixed_ips": [{"subnet_id": %s, "ip_address": %s}]`, t.subnetID, address))
	floating := t.Member.Make("floatingip",
		apitest.JSONf(`"floating_network_id": %s, "port_id": %s`, t.publicID, g.Port.ID))
	g.Floating = netip.MustParseAddr(floating.Show().Text("floating_ip_address"))
	networks := apitest.JSONf(`{"port": %s}`, g.Port.ID)
	for _, port := range more {
		networks += apitest.JSONf(`, {"port": %s}`, port.ID)
	}
	body := apitest.JSONf(`{"server": {"name": %s, "flavorRef": %s, "imageRef": %s, "host": %s, "networks": [`,
		address, t.Flavor, t.Image, host) + networks + "]}}"
	g.Server = apitest.Server{
		User: t.Operator, ID: t.Operator.Post("servers", body).Want(http.StatusAccepted).Text("server/id"),
	}
	t.T.Cleanup(func() {
		if t.T.Failed() {
			t.T.Logf("%s has the floating address %s, and the port %s\nIts console: %s", address, g.Floating,
				t.Operator.Get(g.Port.Path()).Body, g.Server.Act(`{"os-getConsoleOutput": {}}`).Body)
		}
	})
	return g
}

// Settles waits for the latest operation, which must succeed and leave the server with the status.
func (g *Guest) Settles(status string) {
	g.T.Helper()
	g.Until("the operation ends", func() bool { return g.Server.Latest().Has("finished_at") })
	op := g.Server.Settles(status)
	require.Equal(g.T, "done", op.Text("state"), "%s", op.Body)
}

// Does posts an action and waits like Settles.
func (g *Guest) Does(action, status string) {
	g.T.Helper()
	reply := g.Server.Act(action)
	require.Contains(g.T, []int{http.StatusAccepted, http.StatusNoContent}, reply.Status, "%s", reply.Body)
	g.Settles(status)
}

// Await waits until a guest that is booting has its address by DHCP, and answers at its floating address.
func (g *Guest) Await() *Guest {
	g.T.Helper()
	g.Until("the operation ends", func() bool { return g.Server.Latest().Has("finished_at") })
	require.Equal(g.T, "done", g.Server.Latest().Text("state"), "%s", g.Server.Latest().Body)
	g.AwaitLease(g.Port)
	g.Run("true")
	return g
}

// AwaitLease waits until DHCP has given the guest a port's address, and the API calls the port active.
func (g *Guest) AwaitLease(port Port) {
	g.T.Helper()
	g.Until(fmt.Sprint("DHCP gives ", port.V4), func() bool {
		time.Sleep(g.Silence / 10) // Reading a console costs more than most polls.
		return guest.Leases(g.Server.Console())[port.MAC].Addr() == port.V4
	})
	g.Until("the port is active", func() bool {
		return port.Show().Text("status") == "ACTIVE"
	})
}

// Attach plugs a port into the running guest.
func (g *Guest) Attach(port Port) {
	g.T.Helper()
	g.Member.Post("servers/"+g.Server.ID+"/os-interface",
		apitest.JSONf(`{"interfaceAttachment": {"port_id": %s}}`, port.ID)).Want(http.StatusOK)
	g.AwaitLease(port)
}

// Dial waits until the guest takes a connection at its floating address, and keeps it until the test ends.
func (g *Guest) Dial(port uint16) (conn net.Conn) {
	g.T.Helper()
	g.Until(fmt.Sprint(g.Floating, " answers on port ", port), func() bool {
		var err error
		conn, err = g.Outside.Dial(g.Floating, port, g.Silence)
		return err == nil
	})
	g.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Try runs a script in the guest.
func (g *Guest) Try(format string, args ...any) (output string, succeeded bool) {
	g.T.Helper()
	output, succeeded, err := guest.Run(g.Dial(guest.ShellPort), fmt.Sprintf(format, args...))
	require.NoError(g.T, err)
	return output, succeeded
}

// Run is Try for a script that must succeed.
func (g *Guest) Run(format string, args ...any) string {
	g.T.Helper()
	output, succeeded := g.Try(format, args...)
	require.True(g.T, succeeded, "%s\n%s", fmt.Sprintf(format, args...), output)
	return output
}

// Pings reports whether the guest gets an answer to one ping.
func (g *Guest) Pings(address netip.Addr, flags ...string) bool {
	g.T.Helper()
	output, answered := g.Try("ping -c 1 -W %.0f %s %s", g.Silence.Seconds(), strings.Join(flags, " "), address)
	require.Contains(g.T, output, "1 packets transmitted")
	return answered
}

// Reaches waits until an address answers the guest's pings.
func (g *Guest) Reaches(address netip.Addr, flags ...string) {
	g.T.Helper()
	g.Until(fmt.Sprint(g.Port.V4, " reaches ", address), func() bool { return g.Pings(address, flags...) })
}

// pingsReceived counts those of both families.
func (g *Guest) pingsReceived() string {
	g.T.Helper()
	return g.Run(`awk '/^Icmp: [0-9]/ { n += $10 } /^Icmp6InEchos/ { n += $2 } END { print n }' /proc/net/snmp*`)
}

// Echo sends a line over a connection to one of the guest's echo ports, and waits for it to come back.
func Echo(conn net.Conn, timeout time.Duration) error {
	line := fmt.Sprintln(time.Now().UnixNano())
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := io.WriteString(conn, line); err != nil {
		return err
	}
	back := make([]byte, len(line))
	_, err := io.ReadFull(conn, back)
	if err == nil && string(back) != line {
		err = fmt.Errorf("%q came back as %q", line, back)
	}
	return err
}
