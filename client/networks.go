package client

import (
	"context"
	"encoding/json"
	"net/http"
)

// Network is a network on which a server can have a port.
type Network struct {
	ID          string `json:"id,omitempty"`
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	ProjectID   string `json:"project_id,omitempty"`
	Status      string `json:"status,omitempty"`
	// Shared lets every project have ports on it. External lets routers have their gateways there.
	Shared   bool `json:"shared,omitempty"`
	External bool `json:"router:external,omitempty"`
	MTU      int  `json:"mtu,omitempty"`
	// These three are for administrators. Type is geneve, flat or vlan.
	Type            string `json:"provider:network_type,omitempty"`
	PhysicalNetwork string `json:"provider:physical_network,omitempty"`
	VLAN            int    `json:"provider:segmentation_id,omitempty"`
}

// Networks gives access to the networks.
func (c *Client) Networks() Collection[Network] {
	return Collection[Network]{c, "/v2.0/networks", "network", "network", byName, func(n Network) NetworkResource {
		return NetworkResource{ID: n.ID, ProjectID: n.ProjectID}
	}}
}

var byName = []string{"name"}

// Network finds a network by its id or its name.
// Network finds a network by its id or its name.
func (c *Client) Network(ctx context.Context, nameOrID string) (Network, error) {
	return c.Networks().Find(ctx, nameOrID)
}

// Subnet is a range of a network's addresses.
type Subnet struct {
	NetworkResource
	NetworkID string   `json:"network_id"`
	CIDR      string   `json:"cidr"`
	IPVersion int      `json:"ip_version"`
	Gateway   string   `json:"gateway_ip,omitempty"`
	DNS       []string `json:"dns_nameservers,omitempty"`
	DHCP      bool     `json:"enable_dhcp"`
	// These two are slaac, dhcpv6-stateless or dhcpv6-stateful.
	AddressMode string `json:"ipv6_address_mode,omitempty"`
	RAMode      string `json:"ipv6_ra_mode,omitempty"`
}

// Subnets gives access to the subnets. Find also takes a range.
func (c *Client) Subnets() Collection[Subnet] {
	return Collection[Subnet]{c, "/v2.0/subnets", "subnet", "subnet", []string{"name", "cidr"},
		func(s Subnet) NetworkResource { return s.NetworkResource }}
}

// Port is a place on a network, with its addresses.
type Port struct {
	NetworkResource
	NetworkID string    `json:"network_id"`
	MAC       string    `json:"mac_address,omitempty"`
	FixedIPs  []FixedIP `json:"fixed_ips,omitempty"`
	// StatusReason says why the status is DOWN.
	Status       string `json:"status,omitempty"`
	StatusReason string `json:"status_reason,omitempty"`
	// DeviceOwner starts with "compute:" if DeviceID is a server's, and with "network:" if Ferry itself uses the port.
	DeviceID     string   `json:"device_id,omitempty"`
	DeviceOwner  string   `json:"device_owner,omitempty"`
	PortSecurity *bool    `json:"port_security_enabled,omitempty"`
	GroupIDs     []string `json:"security_groups,omitempty"`
}

// FixedIP is one of a port's addresses.
type FixedIP struct {
	Address  string `json:"ip_address,omitempty"`
	SubnetID string `json:"subnet_id,omitempty"`
}

// Ports gives access to the ports.
func (c *Client) Ports() Collection[Port] {
	return Collection[Port]{c, "/v2.0/ports", "port", "port", byName,
		func(p Port) NetworkResource { return p.NetworkResource }}
}

// AttachPort gives a server a port that is free. It returns once the server has it.
func (c *Client) AttachPort(ctx context.Context, serverID, portID string) error {
	return c.exec(ctx, http.MethodPost, computeService, pathOf("servers", serverID, "os-interface"),
		map[string]map[string]string{"interfaceAttachment": {"port_id": portID}})
}

// DetachPort begins to take a port from its server. A port that was made for the server is deleted.
func (c *Client) DetachPort(ctx context.Context, serverID, portID string) (Request, error) {
	_, id, err := do[json.RawMessage](ctx, c,
		call{method: http.MethodDelete, service: computeService, path: pathOf("servers", serverID, "os-interface", portID)})
	return Request{ID: id, ServerID: serverID}, err
}
