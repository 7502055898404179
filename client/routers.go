package client

import (
	"context"
	"net/http"
)

// Router joins subnets. Its interfaces are the ports whose DeviceID is its id.
type Router struct {
	NetworkResource
	Status  string         `json:"status,omitempty"`
	Gateway *RouterGateway `json:"external_gateway_info,omitempty"`
}

// RouterGateway is a router's place on an external network.
type RouterGateway struct {
	NetworkID string    `json:"network_id"`
	FixedIPs  []FixedIP `json:"external_fixed_ips,omitempty"`
}

// Routers gives access to the routers.
func (c *Client) Routers() Collection[Router] {
	return Collection[Router]{c, "/v2.0/routers", "router", "router", byName,
		func(r Router) NetworkResource { return r.NetworkResource }}
}

// AddRouterSubnet gives a router an interface at a subnet's gateway address.
func (c *Client) AddRouterSubnet(ctx context.Context, routerID, subnetID string) error {
	return c.exec(ctx, http.MethodPut, networkService, pathOf("v2.0", "routers", routerID, "add_router_interface"),
		map[string]string{"subnet_id": subnetID})
}

// RemoveRouterSubnet is the reverse of AddRouterSubnet.
func (c *Client) RemoveRouterSubnet(ctx context.Context, routerID, subnetID string) error {
	return c.exec(ctx, http.MethodPut, networkService, pathOf("v2.0", "routers", routerID, "remove_router_interface"),
		map[string]string{"subnet_id": subnetID})
}

// FloatingIP is an address of an external network, which a router translates to one of a port's. It has no name.
type FloatingIP struct {
	NetworkResource
	NetworkID    string `json:"floating_network_id"`
	Address      string `json:"floating_ip_address,omitempty"`
	Status       string `json:"status,omitempty"`
	PortID       string `json:"port_id,omitempty"`
	FixedAddress string `json:"fixed_ip_address,omitempty"`
}

// FloatingIPs gives access to the floating addresses. Find takes an id or an address.
func (c *Client) FloatingIPs() Collection[FloatingIP] {
	return Collection[FloatingIP]{c, "/v2.0/floatingips", "floatingip", "floating address",
		[]string{"floating_ip_address"}, func(f FloatingIP) NetworkResource { return f.NetworkResource }}
}

// AssociateFloatingIP points a floating address at an address of a port, or with an empty portID at nothing.
func (c *Client) AssociateFloatingIP(ctx context.Context, id, portID, fixedAddress string) (FloatingIP, error) {
	type target struct {
		PortID       *string `json:"port_id"`
		FixedAddress string  `json:"fixed_ip_address,omitempty"`
	}
	change := target{FixedAddress: fixedAddress}
	if portID != "" {
		change.PortID = &portID
	}
	reply, _, err := do[map[string]FloatingIP](ctx, c, call{
		method: http.MethodPut, service: networkService, path: pathOf("v2.0", "floatingips", id),
		body: map[string]target{"floatingip": change},
	})
	return reply["floatingip"], err
}
