package networkdb

import "net/netip"

// SecurityGroup is a set of rules, which allow traffic to and from the ports in it.
type SecurityGroup struct {
	Resource
	Stateless bool
}

// Direction is seen from the guest.
type Direction string

// These are Neutron's names.
const (
	Ingress Direction = "ingress"
	Egress  Direction = "egress"
)

// SecurityGroupRule allows one kind of traffic. Protocol is its user's text, and so is only ever shown.
type SecurityGroupRule struct {
	Resource
	GroupID   string
	Direction Direction
	IPVersion int `gorm:"column:ip_version"`
	Protocol  string
	// ProtocolNumber is nil for any protocol.
	ProtocolNumber *int
	// For ICMP, PortMin is the type and PortMax the code.
	PortMin, PortMax *int
	RemotePrefix     netip.Prefix `gorm:"serializer:text"`
	RemoteGroupID    string
}
