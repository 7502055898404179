package client

import (
	"context"
	"net/http"
)

// Quota is the most that a project may have of a resource. A Limit of -1 means unlimited.
type Quota struct {
	Resource string `json:"resource"`
	Limit    int64  `json:"limit"`
	// Used is nil for a resource that is counted by user or by server, and for the defaults.
	Used *int64 `json:"used,omitempty"`
}

// QuotaChange sets the limits that it names.
type QuotaChange struct {
	Limits map[string]int64 `json:"limits"`
	// Force allows a limit below what is in use.
	Force bool `json:"force,omitempty"`
}

// Quotas lists a project's quotas. The id "default" gives the limits of projects that have none of their own.
func (c *Client) Quotas(ctx context.Context, projectID string) ([]Quota, error) {
	return get[[]Quota](ctx, c, ferryService, pathOf("quotas", projectID), "quotas", nil)
}

// SetQuotas changes what Quotas lists. It is for administrators.
func (c *Client) SetQuotas(ctx context.Context, projectID string, change QuotaChange) error {
	return c.exec(ctx, http.MethodPut, ferryService, pathOf("quotas", projectID), change)
}
