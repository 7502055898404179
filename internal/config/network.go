package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Network is the [network] section.
type Network struct {
	Flat []FlatNetwork `toml:"flat"`
	// NorthboundConnection lists the addresses of OVN's northbound database. With none, the cloud has no OVN.
	NorthboundConnection string `toml:"ovn_nb_connection"`
	NorthboundKey        string `toml:"ovn_nb_private_key"`
	NorthboundCert       string `toml:"ovn_nb_certificate"`
	NorthboundCA         string `toml:"ovn_nb_ca_cert"`
	// RepairInterval is how often all of OVN's northbound database is compared with Ferry's.
	RepairInterval Duration `toml:"ovn_repair_interval"`
	// PhysicalMTU is the MTU of the provider networks, and of the network that carries the tunnels.
	PhysicalMTU int `toml:"global_physnet_mtu"`
}

// SimulatedOVN, as the northbound connection, gives a cloud of simulated hosts the whole API with no OVN.
const SimulatedOVN = "sim"

// geneveOverhead is what a tunnel over IPv4 adds to a packet, with OVN's option.
const geneveOverhead = 58

// minPhysicalMTU leaves an overlay the 576 bytes that DHCP needs.
const minPhysicalMTU = 576 + geneveOverhead

// HasOVN reports whether networks, groups and routers can be made.
func (n Network) HasOVN() bool { return n.NorthboundConnection != "" }

// OverlayMTU is the largest MTU of a network that is not a provider network.
func (n Network) OverlayMTU() int { return n.PhysicalMTU - geneveOverhead }

// FlatNetwork is a subnet that every host reaches through a bridge of the same name.
type FlatNetwork struct {
	Name    string       `toml:"name"`
	Bridge  string       `toml:"bridge"`
	CIDR    netip.Prefix `toml:"cidr"`
	Gateway netip.Addr   `toml:"gateway"`
	DNS     []netip.Addr `toml:"dns"`
	First   netip.Addr   `toml:"first"`
	Last    netip.Addr   `toml:"last"`
}

// DevNetwork is the network of `ferry dev`.
func DevNetwork() FlatNetwork {
	gateway := netip.MustParseAddr("10.88.0.1")
	return FlatNetwork{
		Name:    "private",
		Bridge:  "ferry0",
		CIDR:    netip.MustParsePrefix("10.88.0.0/16"),
		Gateway: gateway,
		DNS:     []netip.Addr{gateway},
	}
}

// Broadcast is the subnet's highest address.
func (n FlatNetwork) Broadcast() netip.Addr {
	bytes := n.CIDR.Addr().AsSlice()
	for bit := n.CIDR.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	address, _ := netip.AddrFromSlice(bytes)
	return address
}

// Pool returns the range of addresses that servers may get.
func (n FlatNetwork) Pool() (first, last netip.Addr) {
	return cmp.Or(n.First, n.CIDR.Addr().Next()), cmp.Or(n.Last, n.Broadcast().Prev())
}

var (
	networkName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
	bridgeName  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,14}$`) // Linux's limit is 15 bytes.
	ovsdbRemote = regexp.MustCompile(`^(unix:\S+|(ssl|tcp):([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5})$`)
)

func (n Network) validate() error {
	for i, network := range n.Flat {
		if problem := network.problem(n.Flat[:i]); problem != "" {
			return fmt.Errorf("network.flat: network %d (%q): %s", i+1, network.Name, problem)
		}
	}
	files := []string{n.NorthboundKey, n.NorthboundCert, n.NorthboundCA}
	switch {
	case n.PhysicalMTU < minPhysicalMTU || n.PhysicalMTU > math.MaxUint16:
		return fmt.Errorf("network.global_physnet_mtu must be from %d to %d", minPhysicalMTU, math.MaxUint16)
	case n.RepairInterval.Duration <= 0:
		return errors.New("network.ovn_repair_interval must be longer than zero")
	case slices.Contains(files, "") && strings.Join(files, "") != "":
		return errors.New("network.ovn_nb_private_key, ovn_nb_certificate and ovn_nb_ca_cert must be set together")
	case !n.HasOVN() || n.NorthboundConnection == SimulatedOVN:
		return nil
	}
	for remote := range strings.SplitSeq(n.NorthboundConnection, ",") {
		if remote = strings.TrimSpace(remote); !ovsdbRemote.MatchString(remote) {
			return fmt.Errorf("network.ovn_nb_connection: %q must look like ssl:HOST:PORT, tcp:HOST:PORT or unix:PATH",
				remote)
		}
	}
	return nil
}

func (n FlatNetwork) problem(earlier []FlatNetwork) string {
	switch {
	case !networkName.MatchString(n.Name):
		return "name must be 1 to 63 letters, digits, dots, dashes and underscores"
	case slices.ContainsFunc(earlier, func(other FlatNetwork) bool { return other.Name == n.Name }):
		return "another network has that name"
	case !bridgeName.MatchString(n.Bridge):
		return "bridge must be an interface's name of at most 15 characters"
	case !n.CIDR.IsValid() || n.CIDR != n.CIDR.Masked():
		return "cidr must be a subnet such as 10.0.0.0/24, with no host bits set"
	case slices.ContainsFunc(earlier, func(other FlatNetwork) bool {
		return other.Bridge == n.Bridge && other.CIDR.Overlaps(n.CIDR)
	}):
		return "its cidr overlaps that of another network on the same bridge"
	case n.Gateway.IsValid() && !n.CIDR.Contains(n.Gateway):
		return "gateway must lie in the cidr"
	case slices.Contains(n.DNS, netip.Addr{}):
		return "dns must list addresses"
	}
	first, last := n.Pool()
	if !n.CIDR.Contains(first) || !n.CIDR.Contains(last) || last.Less(first) {
		return "it leaves no addresses for servers: first and last must lie in the cidr, in that order"
	}
	return ""
}
