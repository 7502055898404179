package networkdb

import (
	"cmp"
	"encoding/hex"
	"net"
	"net/netip"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
)

// These are the values of DeviceOwner for the ports that Ferry itself uses.
const (
	OwnerRouterInterface = "network:router_interface"
	OwnerRouterGateway   = "network:router_gateway"
	OwnerFloatingIP      = "network:floatingip"
)

// AddressPair is a further source that a port's guest may use.
type AddressPair struct {
	Prefix netip.Prefix `json:"prefix"`
	MAC    string       `json:"mac"`
	// Bare means that it was given as an address, and so is shown with no prefix length.
	Bare bool `json:"bare,omitempty"`
}

// DHCPOption is one port's addition to its subnets' DHCP options.
type DHCPOption struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	IPVersion int    `json:"ip_version"`
}

// Port is a place on a network. serverdb.Port is the part of the same row that makes it a server's device.
type Port struct {
	Resource
	NetworkID string
	MAC       string `gorm:"column:mac"`
	// Settings follow the port's addresses and their subnets. A port is under OVN unless they name a bridge.
	Settings serverdb.PortSettings `gorm:"serializer:json"`
	// Kept means that the port was made by itself, so that it outlives a server which uses it.
	Kept                   bool
	Disabled, PortSecurity bool
	AddressPairs           []AddressPair `gorm:"serializer:json"`
	DHCPOptions            []DHCPOption  `gorm:"column:dhcp_options;serializer:json"`

	ServerID  string
	Position  int
	Bus, Slot string
	// LastServerID is the deleted server that a kept port on a bridge was taken from. Its guest may still be running.
	LastServerID string
	// DeviceID and DeviceOwner are empty for a server's port.
	DeviceID, DeviceOwner string

	// Host alone may carry the port's traffic, and during a move NextHost may too. Live holds NextHost's traffic back
	// until the guest announces itself there.
	Host, NextHost string
	Live           bool
	// Up is OVN's word that the port carries traffic, and Problem says why OVN could not be told of it.
	Up      bool
	Problem string

	// AddDetails fills in these two.
	IPs    []netip.Addr `gorm:"-"`
	Groups []string     `gorm:"-"`
}

// UnderOVN reports whether OVN has the port.
func (p *Port) UnderOVN() bool { return p.Settings.Bridge == "" }

// OfRouter reports whether the port is a router's interface or its gateway.
func (p *Port) OfRouter() bool {
	return p.DeviceOwner == OwnerRouterInterface || p.DeviceOwner == OwnerRouterGateway
}

// OfService reports whether the port is a router's or a floating address's.
func (p *Port) OfService() bool { return p.OfRouter() || p.DeviceOwner == OwnerFloatingIP }

// Device is the part of the port that makes it a server's device.
func (p *Port) Device() serverdb.Port {
	return serverdb.Port{
		ID: p.ID, ProjectID: p.ProjectID, ServerID: p.ServerID, Position: p.Position, NetworkID: p.NetworkID,
		MAC: p.MAC, Settings: p.Settings, Bus: p.Bus, Slot: p.Slot,
	}
}

// PortGroup puts a port into a security group.
type PortGroup struct {
	PortID  string `gorm:"primaryKey"`
	GroupID string `gorm:"primaryKey"`
}

// Number is an address as serverdb.Address stores it.
func Number(ip netip.Addr) string {
	bytes := ip.As16()
	return hex.EncodeToString(bytes[:])
}

// FromNumber is the reverse of Number. It returns the zero address for any other text.
func FromNumber(number string) netip.Addr {
	bytes, _ := hex.DecodeString(number)
	if len(bytes) != net.IPv6len {
		return netip.Addr{}
	}
	return netip.AddrFrom16([net.IPv6len]byte(bytes)).Unmap()
}

// Ports returns the ports that a query finds, with their addresses and groups.
func Ports(query *gorm.DB) ([]Port, error) {
	ports, err := db.All[Port](query)
	if err != nil {
		return nil, err
	}
	return ports, AddDetails(query.Session(&gorm.Session{NewDB: true}), ports)
}

// AddDetails reads the ports' addresses, IPv4 first, and the ids of their groups.
func AddDetails(read *gorm.DB, ports []Port) error {
	type place struct{ networkID, mac string }
	const perQuery = 1000
	for chunk := range slices.Chunk(ports, perQuery) {
		var ids, macs []string
		for i := range chunk {
			ids, macs = append(ids, chunk[i].ID), append(macs, chunk[i].MAC)
		}
		addresses, addressesErr := db.All[serverdb.Address](read.Where("mac IN ?", macs).Order("number"))
		members, err := db.All[PortGroup](read.Where("port_id IN ?", ids).Order("group_id"))
		if err := cmp.Or(addressesErr, err); err != nil {
			return err
		}
		ips, groups := map[place][]netip.Addr{}, map[string][]string{}
		for _, address := range addresses {
			at := place{address.NetworkID, address.MAC}
			ips[at] = append(ips[at], FromNumber(address.Number))
		}
		for _, member := range members {
			groups[member.PortID] = append(groups[member.PortID], member.GroupID)
		}
		for i := range chunk {
			port := &chunk[i]
			port.IPs, port.Groups = ips[place{port.NetworkID, port.MAC}], groups[port.ID]
		}
	}
	return nil
}
