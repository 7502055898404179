package cloud

import (
	"net/netip"

	"github.com/google/uuid"
)

// Port is a server's place on a network. It belongs to the server, not to a host, so no move changes it.
type Port struct {
	NetworkID string     `json:"network_id"`
	Network   string     `json:"network"`
	IP        netip.Addr `json:"ip"`
	MAC       string     `json:"mac"`
}

// PortRequest asks for a port. Without a NetworkID it gets the default network, if there is one. Without an IP
// it gets any free address.
type PortRequest struct {
	// PortID names a port that exists already. The other fields are then empty.
	PortID    string     `json:"port_id,omitempty"`
	NetworkID string     `json:"network_id,omitempty"`
	IP        netip.Addr `json:"ip,omitzero"`
}

// PortID is the id of a port that was made with its server. An agent derives the same id for the config
// drive.
func PortID(serverID, mac string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("urn:ferry:port:"+serverID+mac)).String()
}
