package cloud

import (
	"net/netip"

	"github.com/google/uuid"
)

// PortRequest asks for a port. Without a NetworkID it gets the default network, if there is one. Without an IP
// it gets any free address.
type PortRequest struct {
	// PortID names a port that exists already, which must then be on the network, if one is named.
	PortID    string     `json:"port_id,omitempty"`
	Tag       string     `json:"tag,omitempty"`
	NetworkID string     `json:"network_id,omitempty"`
	IP        netip.Addr `json:"ip,omitzero"`
}

// PortID is the id of a port that was made with its server. An agent derives the same id for the config
// drive.
func PortID(serverID, mac string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("urn:ferry:port:"+serverID+mac)).String()
}
