// Package ovn sets up a private OVN for `ferry dev`: its databases, a chassis for each host, and the network that
// joins them. All of it runs in network namespaces that have no way out. Not for import by other programs.
package ovn

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferry/ferry/internal/process"
)

const (
	// Provider is the name of the physical network that every chassis is connected to.
	Provider    = "public"
	stepTimeout = 2 * time.Minute
)

// OutsideAddress is the address of the namespace "outside" on the provider network.
var OutsideAddress = netip.MustParsePrefix("203.0.113.1/24")

// outsideScript makes the bridges that stand for two switches. One carries the tunnels, and one is the provider's.
const outsideScript = `ip link set lo up
ip link add underlay up type bridge
ip link add provider up address 02:00:00:00:00:01 type bridge
ip address add "$ADDRESS" dev provider`

// databaseScript serves the database $DB, which it first makes or brings to the installed schema.
const databaseScript = `if [ -e "$DB" ]; then verb=convert; else verb=create; fi
ovsdb-tool $verb "$DB" "$SCHEMA"
exec ovsdb-server "$DB" --remote="punix:$SOCKET" --unixctl=none $LOGGING`

const northdScript = `exec ovn-northd --ovnnb-db="$NB" --ovnsb-db="$SB" $LOGGING`

const awaitNorthdScript = `until ovn-nbctl --db="$NB" --wait=sb --timeout=60 sync 2>/dev/null; do sleep 0.05; done`

// Run must run a daemon until the caller is done with it.
type Run func(daemon string, command func() *exec.Cmd)

// Network is a running OVN.
type Network struct {
	// dir is held open because its own path may be too long for a socket's, or hold a comma.
	dir     *os.File
	outside namespace
	mtu     int
	chassis []*Chassis
}

// Check says what this machine lacks for a private OVN.
func Check() error {
	for _, program := range []string{
		"ovsdb-server", "ovs-vswitchd", "ovn-northd", "ovn-controller", "ovn-nbctl", "ip", "ethtool", "nsenter",
	} {
		if _, err := process.Find(program); err != nil {
			return fmt.Errorf("%w: install ovn-central, ovn-host, openvswitch-switch, iproute2 and ethtool", err)
		}
	}
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		return fmt.Errorf("this machine has no tap devices: %w", err)
	}
	return nil
}

// Start runs the databases and ovn-northd, with their files in dir, and returns once they answer. Close the network
// after the daemons have ended, even if there is an error.
func Start(ctx context.Context, dir string, mtu int, run Run) (n *Network, err error) {
	n = &Network{mtu: mtu}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return n, err
	}
	if n.dir, err = os.Open(dir); err != nil {
		return n, err
	}
	if n.outside, err = newNamespace(); err != nil {
		return n, err
	}
	env := []string{"ADDRESS=" + OutsideAddress.String(), "NB=" + n.Northbound(), "SB=" + n.southbound()}
	if err := n.outside.run(ctx, outsideScript, env); err != nil {
		return n, err
	}
	for _, name := range []string{"nb", "sb"} {
		run(name, n.outside.daemon(dir, name, databaseScript, "DB="+filepath.Join(dir, name+".db"),
			"SCHEMA=/usr/share/ovn/ovn-"+name+".ovsschema", "SOCKET="+n.socket(name)))
	}
	run("northd", n.outside.daemon(dir, "northd", awaitSockets+northdScript,
		append(env, "OVN_RUNDIR="+pathOf(n.dir), "SOCKETS="+n.socket("nb")+" "+n.socket("sb"))...))
	if err := n.outside.run(ctx, awaitNorthdScript, env); err != nil {
		return n, fmt.Errorf("OVN did not start: %w; its logs are in %s", err, dir)
	}
	return n, nil
}

// awaitSockets spares a daemon the second that it would wait after a connection that fails.
const awaitSockets = `for socket in $SOCKETS; do
	until ovsdb-client list-dbs "unix:$socket" >/dev/null 2>&1; do sleep 0.05; done
done
`

// daemon returns the command of a script that ends by running a daemon, whose log goes to dir.
func (n namespace) daemon(dir, name, script string, env ...string) func() *exec.Cmd {
	env = slices.Concat(env, []string{"LOG=" + filepath.Join(dir, name+".log"), "LOGGING=-vsyslog:off -vconsole:info"})
	return func() *exec.Cmd { return n.shell(context.Background(), "exec >>\"$LOG\" 2>&1\n"+script, env) }
}

func (n *Network) socket(database string) string { return pathOf(n.dir) + "/" + database + ".sock" }

// Northbound is the connection to the northbound database. It is good while this process runs.
func (n *Network) Northbound() string { return "unix:" + n.socket("nb") }

func (n *Network) southbound() string { return "unix:" + n.socket("sb") }

// Outside is the path of the namespace from which floating addresses can be reached.
func (n *Network) Outside() string { return pathOf(n.outside.File) }

// Close lets go of the namespaces, which takes their interfaces with them.
func (n *Network) Close() (err error) {
	files := []*os.File{n.dir, n.outside.File}
	for _, chassis := range n.chassis {
		files = append(files, chassis.namespace.File)
	}
	for _, file := range files {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}
