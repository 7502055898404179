package client

import (
	"context"
	"encoding/json"
	"net/http"
)

// ProviderSegment is the provider network that a flat network is to become.
type ProviderSegment struct {
	PhysicalNetwork string `json:"physical_network"`
	// VLAN is 0 for a network whose frames are not tagged.
	VLAN int `json:"vlan,omitempty"`
}

// Conversion is a flat network that has been brought under OVN.
type Conversion struct {
	NetworkID string `json:"network_id"`
	// Bridged lists the ports that servers still have on the network's bridge.
	Bridged []BridgedPort `json:"bridged"`
}

// BridgedPort is a port that waits for SwitchInterface.
type BridgedPort struct {
	PortID     string `json:"port_id"`
	ServerID   string `json:"server_id"`
	ServerName string `json:"server_name"`
}

// ConvertNetwork brings a flat network under OVN, with its addresses. It may be repeated.
func (c *Client) ConvertNetwork(ctx context.Context, nameOrID string, to ProviderSegment) (Conversion, error) {
	reply, _, err := do[struct{ Conversion Conversion }](ctx, c,
		call{method: http.MethodPost, service: ferryService, path: pathOf("networks", nameOrID, "convert"), body: to})
	return reply.Conversion, err
}

// SwitchInterface takes a server's port from a converted network's bridge to OVN, and returns once that is done.
func (c *Client) SwitchInterface(ctx context.Context, serverID, portID string) error {
	_, _, err := do[json.RawMessage](ctx, c,
		call{method: http.MethodPost, service: ferryService, path: pathOf("servers", serverID, "ports", portID, "switch")})
	return err
}
