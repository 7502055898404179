package networkdb

import (
	"net/netip"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// Router joins subnets. Its interfaces and its gateway are the ports whose DeviceID is its id.
type Router struct {
	Resource
	Disabled      bool
	GatewayPortID string
	SNAT          bool       `gorm:"column:snat"`
	Routes        []vm.Route `gorm:"serializer:json"`
}

// FloatingIP is an address of an external network, which a router translates to one of a port's.
type FloatingIP struct {
	Resource
	NetworkID string
	// FloatingPortID is the port that holds the address. OVN does not have that port.
	FloatingPortID string
	Address        netip.Addr `gorm:"serializer:text"`
	// These three are set together.
	PortID       string
	FixedAddress netip.Addr `gorm:"serializer:text"`
	RouterID     string
}

// TableName is not the one that GORM would derive.
func (FloatingIP) TableName() string { return "floating_ips" }
