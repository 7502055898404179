package hostinfo

import (
	"context"
	"maps"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/process"
)

// linkKinds maps the links of this process's network namespace to their kinds. It uses netlink, because sysfs
// may show another namespace.
func linkKinds() (map[string]string, error) {
	table, err := syscall.NetlinkRIB(syscall.RTM_GETLINK, syscall.AF_UNSPEC)
	if err != nil {
		return nil, err
	}
	links, err := syscall.ParseNetlinkMessage(table)
	kinds := map[string]string{}
	for _, link := range links {
		attributes, _ := syscall.ParseNetlinkRouteAttr(&link)
		var name, kind string
		for _, a := range attributes {
			const nestedHeader = 4 // the kind comes first in the link's information
			if a.Attr.Type == syscall.IFLA_IFNAME {
				name = unix.ByteSliceToString(a.Value)
			} else if a.Attr.Type&^unix.NLA_F_NESTED == syscall.IFLA_LINKINFO && len(a.Value) > nestedHeader {
				kind = unix.ByteSliceToString(a.Value[nestedHeader:])
			}
		}
		kinds[name] = kind
	}
	return kinds, err
}

// ovsBridges runs ovs-vsctl, as libvirt will, so a bridge counts only if a guest could be plugged into it. A
// link's kind is not enough: an internal port has the same kind as a bridge, and a bridge of the userspace
// datapath is a tap device.
func ovsBridges(ctx context.Context, kinds map[string]string) []string {
	all := slices.Collect(maps.Values(kinds))
	if !slices.Contains(all, "openvswitch") && !slices.Contains(all, "tun") {
		return nil
	}
	output, err := process.Run(ctx, "ovs-vsctl", "--timeout=2", "--verbose=syslog:off", "list-br")
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(strings.Fields(output), func(name string) bool { return kinds[name] == "" })
}

// Bridges lists the host's Linux and Open vSwitch bridges.
func Bridges(ctx context.Context) ([]string, error) {
	kinds, err := linkKinds()
	names := ovsBridges(ctx, kinds)
	for name, kind := range kinds {
		if kind == "bridge" {
			names = append(names, name)
		}
	}
	return names, err
}

// HasBridge reports whether guests could be plugged into a bridge of this name.
func HasBridge(name string) bool {
	names, _ := Bridges(context.Background())
	return slices.Contains(names, name)
}

// SetVirtualPorts gives each interface the kind of port that its bridge takes on this host, and reports
// whether any changed.
func SetVirtualPorts(ctx context.Context, domain *libvirtxml.Domain) (changed bool, err error) {
	for i := range domain.Devices.Interfaces {
		nic := &domain.Devices.Interfaces[i]
		name := domainxml.BridgeOf(nic)
		// OVN knows a port by the id that it has been given.
		if name == "" || name == domainxml.IntegrationBridge && nic.VirtualPort != nil {
			continue
		}
		kinds, err := linkKinds()
		if err != nil {
			return false, err
		}
		switch {
		case kinds[name] == "bridge":
			changed, nic.VirtualPort = changed || nic.VirtualPort != nil, nil
		case nic.VirtualPort == nil && slices.Contains(ovsBridges(ctx, kinds), name):
			// Without an id, libvirt would make up a new one at each definition.
			changed, nic.VirtualPort = true, domainxml.VirtualPort(cloud.PortID(domain.UUID, nic.MAC.Address))
		}
	}
	return changed, nil
}
