package cloud

import "net/netip"

// Port is a server's place on a network. It belongs to the server, not to a host, so no move changes it.
type Port struct {
	NetworkID string     `json:"network_id"`
	Network   string     `json:"network"`
	IP        netip.Addr `json:"ip"`
	MAC       string     `json:"mac"`
}

// PortWish asks for a port. With no NetworkID it takes the first network, if there is one, and with no IP any that is free.
type PortWish struct {
	NetworkID string     `json:"network_id,omitempty"`
	IP        netip.Addr `json:"ip,omitzero"`
}
