package client

import "context"

// Hosts lists the hosts by name. It is for administrators.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) {
	return get[[]Host](ctx, c, ferryService, "/hosts", "hosts", nil)
}

// Host finds a host by its whole name. It is for administrators.
func (c *Client) Host(ctx context.Context, name string) (Host, error) {
	if name == "" {
		return only[Host]("host", name, nil, nil)
	}
	return get[Host](ctx, c, ferryService, pathOf("hosts", name), "host", nil)
}
