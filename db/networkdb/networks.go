// Package networkdb has the tables of networks, ports, security groups, routers and floating addresses. Not for
// import by other programs.
package networkdb

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// Resource holds the columns that every kind of row has.
type Resource struct {
	ID                string `gorm:"primaryKey"`
	ProjectID         string
	Name, Description string
	Tags              []string `gorm:"serializer:json"`
	Revision          int64
	// A port that an earlier release made has neither time.
	CreatedAt, UpdatedAt *time.Time
}

// NetworkType says what carries a network's packets between hosts.
type NetworkType string

// A Geneve network is an overlay. The others are provider networks.
const (
	Geneve NetworkType = "geneve"
	Flat   NetworkType = "flat"
	VLAN   NetworkType = "vlan"
)

// Network is a switch in OVN, or one of the bridges that network.flat names.
type Network struct {
	Resource
	Disabled, Shared, External bool
	// PortSecurity is the default for its new ports.
	PortSecurity    bool
	MTU             int `gorm:"column:mtu"`
	Type            NetworkType
	PhysicalNetwork string
	VLAN            int `gorm:"column:vlan"`
	// Bridge is set for a network that is not under OVN.
	Bridge string
	// DefaultRank is the network's place in network.flat, from 1. It is 0 if that setting does not name it.
	DefaultRank int
}

// UnderOVN reports whether OVN has a switch for the network.
func (n *Network) UnderOVN() bool { return n.Bridge == "" }

// IPv6Mode says how a guest learns its IPv6 address.
type IPv6Mode string

// These are Neutron's names.
const (
	SLAAC           IPv6Mode = "slaac"
	DHCPv6Stateless IPv6Mode = "dhcpv6-stateless"
	DHCPv6Stateful  IPv6Mode = "dhcpv6-stateful"
)

// Pool is a range of addresses, with both of its ends.
type Pool struct {
	Start netip.Addr `json:"start"`
	End   netip.Addr `json:"end"`
}

// Subnet is a range of a network's addresses. Those of one network never overlap, so an address names its subnet.
type Subnet struct {
	Resource
	NetworkID   string
	CIDR        netip.Prefix `gorm:"column:cidr;serializer:text"`
	Gateway     netip.Addr   `gorm:"serializer:text"`
	Pools       []Pool       `gorm:"serializer:json"`
	DNS         []netip.Addr `gorm:"column:dns;serializer:json"`
	Routes      []vm.Route   `gorm:"serializer:json"`
	DHCP        bool         `gorm:"column:dhcp"`
	AddressMode IPv6Mode
	RAMode      IPv6Mode `gorm:"column:ra_mode"`
	// GapSearch is where the search for a free address last ended, once the pools' highest address is taken.
	GapSearch netip.Addr `gorm:"serializer:text"`
}

// Version is 4 or 6.
func (s *Subnet) Version() int {
	if s.CIDR.Addr().Is4() {
		return 4
	}
	return 6
}

// Automatic reports whether a guest derives its address from its MAC.
func (s *Subnet) Automatic() bool {
	mode := cmp.Or(s.AddressMode, s.RAMode)
	return mode == SLAAC || mode == DHCPv6Stateless
}
