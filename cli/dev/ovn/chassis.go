package ovn

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// wireScript runs outside, and gives a chassis a cable to each switch. The userspace datapath does not finish the
// checksums that a kernel leaves to its hardware, so they must not be left.
const wireScript = `for switch in underlay provider; do
	nsenter --net="$CHASSIS" ip link delete $switch 2>/dev/null || true
	ip link add $switch$NUMBER mtu "$MTU" type veth peer name $switch mtu "$MTU" netns "$CHASSIS"
	ethtool -K $switch$NUMBER tx off >/dev/null
	ip link set $switch$NUMBER master $switch up
done`

// plugScript keeps the chassis's kernel from answering on the interfaces that belong to Open vSwitch.
const plugScript = `for which in all default; do
	echo 1 2>/dev/null >/proc/sys/net/ipv6/conf/$which/disable_ipv6 || true
done
ip link set lo up
for switch in underlay provider; do ip link set $switch arp off up; done`

// switchScript runs ovs-vswitchd on the userspace datapath, which needs no kernel module. That datapath wants the
// tunnel's address on a bridge. Unlike the kernel's, it never takes up a TCP connection whose start it has not seen
// unless its check of sequence numbers is off, and a live move depends on that.
const switchScript = awaitSockets + `set -- --no-wait init -- set Open_vSwitch . \
	other_config:n-handler-threads=1 other_config:n-revalidator-threads=1 \
	external_ids:system-id="$NAME" external_ids:hostname="$NAME" external_ids:ovn-remote="$SB" \
	external_ids:ovn-encap-type=geneve external_ids:ovn-encap-ip="$ADDRESS" \
	external_ids:ovn-bridge-datapath-type=netdev external_ids:ovn-bridge-mappings="$PROVIDER:br-provider" \
	external_ids:ovn-cms-options=enable-chassis-as-gw
for bridge in br-int br-underlay br-provider; do
	set -- "$@" -- --may-exist add-br $bridge -- set Bridge $bridge datapath_type=netdev
done
ovs-vsctl -vsyslog:off "$@" -- set Bridge br-int fail_mode=secure other_config:disable-in-band=true \
	-- set Bridge br-underlay other_config:hwaddr="$MAC" \
	-- --may-exist add-port br-underlay underlay -- --may-exist add-port br-provider provider
(
	until ovs-appctl dpctl/ct-disable-tcp-seq-chk 2>/dev/null; do kill -0 $$; sleep 0.05; done
	ip address replace "$ADDRESS/16" dev br-underlay
	ip link set br-underlay up
) &
exec ovs-vswitchd --disable-system --pidfile $LOGGING`

const controllerScript = `until ovs-ofctl probe br-int 2>/dev/null; do sleep 0.05; done
exec ovn-controller --pidfile $LOGGING`

const awaitChassisScript = `until ovn-appctl -t ovn-controller connection-status 2>/dev/null | grep -qx connected; do
	sleep 0.05
done`

// Host says where a chassis belongs.
type Host struct {
	Name string
	// Dir holds its database and its logs, and RunDir is what its libvirtd sees as /run.
	Dir, RunDir string
	// GuestPID is a guest that has outlived the last start, or 0. The chassis takes over that guest's namespace.
	GuestPID int
}

// Chassis is one host's Open vSwitch and ovn-controller.
type Chassis struct {
	Host
	namespace namespace
	env       []string
}

// Connect runs a host's chassis. Await tells when it is ready.
func (n *Network) Connect(ctx context.Context, host Host, run Run) (c *Chassis, err error) {
	c = &Chassis{Host: host}
	n.chassis = append(n.chassis, c)
	if host.GuestPID != 0 {
		c.namespace, err = namespaceOf(host.GuestPID)
	} else {
		c.namespace, err = newNamespace()
	}
	number, controllerDir := len(n.chassis), filepath.Join(host.RunDir, "ovn")
	err = cmp.Or(err, os.MkdirAll(host.Dir, 0o700), os.MkdirAll(c.SwitchDir(), 0o700), os.MkdirAll(controllerDir, 0o700))
	if err != nil {
		return nil, err
	}
	socket := filepath.Join(c.SwitchDir(), "db.sock")
	c.env = []string{
		"OVS_RUNDIR=" + c.SwitchDir(), "OVN_RUNDIR=" + controllerDir,
		"OVS_SYSCONFDIR=" + host.Dir, "OVN_SYSCONFDIR=" + host.Dir,
		"DB=" + filepath.Join(host.Dir, "conf.db"), "SCHEMA=/usr/share/openvswitch/vswitch.ovsschema",
		"SOCKET=" + socket, "SOCKETS=" + socket, "SB=" + n.southbound(),
		"NAME=" + host.Name, "PROVIDER=" + Provider, "CHASSIS=" + c.Namespace(),
		fmt.Sprint("NUMBER=", number), fmt.Sprint("MTU=", n.mtu),
		fmt.Sprintf("ADDRESS=198.19.%d.%d", number/256, number%256),
		fmt.Sprintf("MAC=02:00:00:01:%02x:%02x", number/256, number%256),
	}
	if err := cmp.Or(n.outside.run(ctx, wireScript, c.env), c.namespace.run(ctx, plugScript, c.env)); err != nil {
		return nil, fmt.Errorf("wire the chassis of %s: %w", host.Name, err)
	}
	run("ovsdb", c.namespace.daemon(host.Dir, "ovsdb", databaseScript, c.env...))
	run("vswitchd", c.namespace.daemon(host.Dir, "vswitchd", switchScript, c.env...))
	run("ovn-controller", c.namespace.daemon(host.Dir, "ovn-controller", controllerScript, c.env...))
	return c, nil
}

// Await returns once ovn-controller has reached the southbound database.
func (c *Chassis) Await(ctx context.Context) error {
	if err := c.namespace.run(ctx, awaitChassisScript, c.env); err != nil {
		return fmt.Errorf("the chassis of %s did not start: %w; its logs are in %s", c.Name, err, c.Dir)
	}
	return nil
}

// Namespace is the path of the network namespace in which the host's libvirtd must run.
func (c *Chassis) Namespace() string { return pathOf(c.namespace.File) }

// SwitchDir is Open vSwitch's run directory.
func (c *Chassis) SwitchDir() string { return filepath.Join(c.RunDir, "openvswitch") }
