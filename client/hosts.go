package client

import (
	"context"
	"net/http"
)

// Hosts lists the hosts by name. It is for administrators.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) {
	return get[[]Host](ctx, c, ferryService, "/hosts", "hosts", nil)
}

// Host finds a host by its whole name. It is for administrators.
func (c *Client) Host(ctx context.Context, name string) (Host, error) {
	if name == "" {
		return exactlyOne[Host]("host", name, nil, nil)
	}
	return get[Host](ctx, c, ferryService, pathOf("hosts", name), "host", nil)
}

// HostCapacities lists every host with its limits. It is for administrators.
func (c *Client) HostCapacities(ctx context.Context) ([]HostCapacity, error) {
	return getAll(ctx, c, ferryService, "/capacity/hosts", "hosts", queryOf(), func(h HostCapacity) string {
		return h.Name
	})
}

// DisableHost keeps new servers off a host. The servers already there stay. It is for administrators.
func (c *Client) DisableHost(ctx context.Context, host, reason string) error {
	change := map[string]string{"status": "disabled"}
	if reason != "" {
		change["disabled_reason"] = reason
	}
	return c.changeService(ctx, host, call{method: http.MethodPut, body: change})
}

// EnableHost lets a host take servers again. It is for administrators.
func (c *Client) EnableHost(ctx context.Context, host string) error {
	return c.changeService(ctx, host, call{method: http.MethodPut, body: map[string]string{"status": "enabled"}})
}

// Traits lists the traits that a host reports, and those added with AddTrait. It is for administrators.
func (c *Client) Traits(ctx context.Context, host string) ([]string, error) {
	return get[[]string](ctx, c, ferryService, pathOf("hosts", host), "traits", nil)
}

// AddTrait gives a host a trait whose name starts with CUSTOM_. It is for administrators.
func (c *Client) AddTrait(ctx context.Context, host, trait string) error {
	return c.exec(ctx, http.MethodPut, ferryService, pathOf("hosts", host, "traits", trait), nil)
}

// RemoveTrait removes a trait that AddTrait added.
func (c *Client) RemoveTrait(ctx context.Context, host, trait string) error {
	return c.exec(ctx, http.MethodDelete, ferryService, pathOf("hosts", host, "traits", trait), nil)
}

// Capabilities lists what a host's agent can do beyond the agents of schema 7. It is for administrators.
func (c *Client) Capabilities(ctx context.Context, host string) ([]string, error) {
	return get[[]string](ctx, c, ferryService, pathOf("hosts", host), "capabilities", nil)
}
