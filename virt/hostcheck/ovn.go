package hostcheck

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/ovs"
)

const (
	// oldestOVN is the oldest release with which a port has been bound to two chassis in the tests.
	oldestOVN = "23.03"
	// ipv6Excess is how much longer a tunnel's header is over IPv6 than over IPv4.
	ipv6Excess = 20
	// expiryWarning is how long before its end a certificate gets a note.
	expiryWarning = 30 * 24 * time.Hour
	setID         = "run `ovs-vsctl set Open_vSwitch . external_ids:"
)

// chassis is a host's Open vSwitch with its settings.
type chassis struct {
	ovs.Switch
	ovs.Chassis
	mtu int
}

func (h host) readChassis(ctx context.Context) (c chassis, err error) {
	c = chassis{Switch: ovs.Switch{RunDir: h.cfg.Libvirt.OVSRunDir}, mtu: h.cfg.Network.PhysicalMTU}
	if c.Present() {
		c.Chassis, err = c.ReadChassis(ctx)
	}
	return c, err
}

func (h host) ovn() []virt.Finding {
	ctx := context.Background()
	c, err := h.readChassis(ctx)
	switch {
	case err != nil:
		return problem("run this as root, as the agent is, and see `systemctl status ovsdb-server`",
			"Open vSwitch's database in %s cannot be read: %v", c.RunDir, err)
	case !c.Configured():
		return ok("this host is not an OVN chassis, so it takes only servers of flat networks")
	case c.Name == "":
		return problem(setID+"system-id=NAME`", "the chassis has no name")
	}
	found := slices.Concat(c.controller(ctx), c.encryption(ctx),
		c.integrationBridge(ctx), c.tunnel(ctx), c.providers(ctx))
	return orOK(found, "the chassis %s is connected to OVN, with tunnels from %s and the provider networks [%s]",
		c.Name, c.TunnelAddress, strings.Join(slices.Sorted(maps.Keys(c.Mappings)), ", "))
}

func (c chassis) controller(ctx context.Context) (found []virt.Finding) {
	const start = "install ovn-host, and run `systemctl enable --now ovn-host`"
	if !c.ControllerRuns() {
		return problem(start, "ovn-controller is not running, so no server under OVN can come here")
	}
	status, err := c.Controller(ctx, "connection-status")
	if err != nil {
		return problem("see /var/log/ovn/ovn-controller.log", "ovn-controller does not answer: %v", err)
	} else if strings.TrimSpace(status) != "connected" {
		found = problem("check ovn-remote, the certificates and the database; see /var/log/ovn/ovn-controller.log",
			"ovn-controller is not connected to %s, so this host's ports and rules do not change",
			strings.Join(c.Southbound, ", "))
	}
	version, _ := c.Controller(ctx, "version")
	return append(found, versionOfOVN(version)...)
}

// versionOfOVN reads a text such as "ovn-controller 23.03.1".
func versionOfOVN(text string) []virt.Finding {
	var year, month int
	_, err := fmt.Sscanf(text, "ovn-controller %d.%d", &year, &month)
	if version := fmt.Sprintf("%02d.%02d", year, month); err == nil && version < oldestOVN {
		return problem("upgrade it to "+oldestOVN+" or later",
			"ovn-controller %s may be too old to bind a port to two hosts, which a move needs", version)
	}
	return nil
}

func (c chassis) encryption(ctx context.Context) []virt.Finding {
	uses := func(scheme string) bool {
		return slices.ContainsFunc(c.Southbound, func(address string) bool { return strings.HasPrefix(address, scheme) })
	}
	if uses("tcp:") {
		return note("use an ssl: address in ovn-remote",
			"the southbound database is reached without TLS, so anybody who can reach it can change every firewall")
	} else if !uses("ssl:") {
		return nil
	}
	// With no files here, ovn-controller has them from its command line, and its connection shows that they are good.
	text, _ := c.Vsctl(ctx, "--bare", "--columns=private_key,certificate,ca_cert", "list", "SSL")
	if paths := strings.Split(strings.TrimSpace(text), "\n"); len(paths) == 3 {
		return checkCertificate(paths[0], paths[1], paths[2], c.Name)
	}
	return nil
}

func checkCertificate(keyPath, path, authorityPath, chassisName string) []virt.Finding {
	const renew = "issue a new one, and give it to `ovs-vsctl set-ssl`"
	pair, err := tls.LoadX509KeyPair(path, keyPath)
	if err != nil {
		return problem(renew, "the chassis's certificate %s cannot be used: %v", path, err)
	}
	authority, _ := os.ReadFile(authorityPath)
	switch left := time.Until(pair.Leaf.NotAfter); {
	case !x509.NewCertPool().AppendCertsFromPEM(authority):
		return problem("copy the southbound authority's certificate there", "%s holds no certificate", authorityPath)
	case left < 0:
		return problem(renew, "the certificate %s expired on %s", path, pair.Leaf.NotAfter.Format(time.DateOnly))
	case left < expiryWarning:
		return note(renew, "the certificate %s expires on %s", path, pair.Leaf.NotAfter.Format(time.DateOnly))
	}
	// ovn-pki adds an id to the name, which the database ignores.
	if name, _, _ := strings.Cut(pair.Leaf.Subject.CommonName, " id:"); name != chassisName {
		return note(renew, "the certificate %s is for %q, so a database that checks roles refuses the chassis %q",
			path, name, chassisName)
	}
	return nil
}

func (c chassis) integrationBridge(ctx context.Context) []virt.Finding {
	const name = ovs.IntegrationBridge
	bridge, exists := c.Bridges[name]
	switch {
	case c.Bridge != name:
		return problem(setID+"ovn-bridge="+name+"`", "OVN uses the bridge %s, but guests are plugged into %s",
			c.Bridge, name)
	case !exists:
		return problem("start ovn-controller, which makes it", "the bridge %s is missing", name)
	case !bridge.Secure:
		return problem("run `ovs-vsctl set-fail-mode "+name+" secure`",
			"%s is not in secure mode and could let guests talk unfiltered, so no server under OVN can come here", name)
	}
	// A live move needs both of these sockets, to carry the guest's open connections.
	_, err := c.Ofctl(ctx, "--protocols=OpenFlow15", "probe", name)
	if err == nil {
		_, err = c.Appctl(ctx, "version")
	}
	if err != nil {
		return problem("see `systemctl status ovs-vswitchd`", "ovs-vswitchd does not answer: %v", err)
	}
	return nil
}

func (c chassis) tunnel(ctx context.Context) (found []virt.Finding) {
	if !slices.Contains(strings.Split(c.TunnelType, ","), "geneve") {
		found = problem(setID+"ovn-encap-type=geneve`", "the tunnels' type is %q, but must be geneve", c.TunnelType)
	}
	for text := range strings.SplitSeq(c.TunnelAddress, ",") {
		address, _ := netip.ParseAddr(text)
		needed := c.mtu
		if address.Is6() {
			needed += ipv6Excess
		}
		if name, mtu := c.interfaceWith(ctx, address); name == "" {
			found = append(found, problem(setID+"ovn-encap-ip=ADDRESS`",
				"the tunnels' address is %q, which no interface of this host has", text)...)
		} else if mtu < needed {
			found = append(found, smallMTU(name, mtu, needed)...)
		}
	}
	return found
}

// interfaceWith asks the userspace datapath itself, which carries tunnels only from a bridge of its own.
func (c chassis) interfaceWith(ctx context.Context, address netip.Addr) (name string, mtu int) {
	if c.Bridges[c.Bridge].Userspace {
		routes, _ := c.Appctl(ctx, "ovs/route/show")
		_, rest, _ := strings.Cut(routes, fmt.Sprintf(" %s/%d dev ", address, address.BitLen()))
		if name, _, _ = strings.Cut(rest, " "); name == "" {
			return "", 0
		}
		return name, c.bridgeMTU(ctx, name)
	}
	links, _ := net.Interfaces()
	for _, link := range links {
		addresses, _ := link.Addrs()
		if slices.ContainsFunc(addresses, func(a net.Addr) bool {
			return strings.HasPrefix(a.String(), address.String()+"/")
		}) {
			return link.Name, link.MTU
		}
	}
	return "", 0
}

// bridgeMTU is that of the bridge's smallest port, or 0 if it is not known.
func (c chassis) bridgeMTU(ctx context.Context, name string) int {
	text, _ := c.Vsctl(ctx, "get", "Interface", name, "mtu")
	mtu, _ := strconv.Atoi(strings.TrimSpace(text))
	return mtu
}

func smallMTU(name string, mtu, needed int) []virt.Finding {
	return problem("raise it, or lower network.global_physnet_mtu on the controllers and the hosts",
		"the MTU of %s is %d but must be %d, so guests' large packets are lost", name, mtu, needed)
}

func (c chassis) providers(ctx context.Context) (found []virt.Finding) {
	for _, network := range slices.Sorted(maps.Keys(c.Mappings)) {
		bridge := c.Mappings[network]
		if _, exists := c.Bridges[bridge]; !exists {
			found = append(found, problem("make it with `ovs-vsctl add-br`, or correct ovn-bridge-mappings",
				"the bridge %q is missing, so no server or router of the provider network %s can come here",
				bridge, network)...)
		} else if mtu := c.bridgeMTU(ctx, bridge); mtu != 0 && mtu < c.mtu {
			found = append(found, smallMTU(bridge, mtu, c.mtu)...)
		}
	}
	return found
}
