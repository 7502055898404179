package client

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// AdoptionOptions pick the domains to adopt. All takes every domain of the host that is not Ferry's, and
// Domains lists domains by name or UUID.
type AdoptionOptions struct {
	All     bool     `json:"all,omitempty"`
	Domains []string `json:"domains,omitempty"`
	DryRun  bool     `json:"dry_run,omitempty"`
}

// Adoption is the outcome for one domain. The domain's UUID becomes the server's id.
type Adoption struct {
	Domain   string `json:"domain"`
	ServerID string `json:"server_id"`
	Running  bool   `json:"running"`
	// Refusal is why the domain is not adopted.
	Refusal   string `json:"refusal,omitempty"`
	Name      string `json:"name,omitempty"`
	ProjectID string `json:"project_id,omitempty"`
	Flavor    string `json:"flavor,omitempty"`
	// NewFlavor means that no flavor had the domain's size, so a new one is created.
	NewFlavor bool `json:"new_flavor,omitempty"`
}

// Adopt turns libvirt domains into servers without restarting them. Each domain that is not refused gets an
// operation under requestID, which Wait can follow. It is for administrators.
func (c *Client) Adopt(
	ctx context.Context, host string, options AdoptionOptions,
) (adoptions []Adoption, requestID string, err error) {
	reply, id, err := do[map[string][]Adoption](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: pathOf("hosts", host, "adoptions"), body: options,
	})
	return reply["adoptions"], id, err
}

// EvacuationOptions describe an evacuation.
type EvacuationOptions struct {
	Host string `json:"host,omitempty"`
	// LoseDisks builds the server afresh from its image, with none of its data.
	LoseDisks bool `json:"lose_disks,omitempty"`
	// AcceptLag starts the server from a standby that was further behind than failover.max_lag.
	AcceptLag bool `json:"accept_lag,omitempty"`
	// LeaveVolumes detaches the local volumes that cannot come along. They are in error until the host returns.
	LeaveVolumes bool `json:"leave_volumes,omitempty"`
}

// Recovery says what a server loses by starting from its standby.
type Recovery struct {
	// At is the instant that the standby held. Every write before it is kept, and later ones are lost.
	At time.Time `json:"at"`
	// LagSeconds is how far the standby was behind when the dead host was last heard of.
	LagSeconds float64 `json:"lag_seconds"`
	// LostSnapshots names the snapshots that the standby lacked.
	LostSnapshots []string `json:"lost_snapshots,omitempty"`
}

// Evacuate restarts a server whose host has been forced down. It is for administrators.
func (c *Client) Evacuate(ctx context.Context, serverID string, options EvacuationOptions) (Request, error) {
	_, id, err := do[json.RawMessage](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: pathOf("servers", serverID, "evacuation"), body: options,
	})
	return Request{ID: id, ServerID: serverID}, err
}

// RemoveHost forgets a host that has no servers and whose agent has stopped. It is for administrators.
func (c *Client) RemoveHost(ctx context.Context, host string) error {
	return c.changeService(ctx, host, call{method: http.MethodDelete})
}

// ForceRemoveHost is RemoveHost for a host that has local volumes. Their data is given up, and they are left in error.
func (c *Client) ForceRemoveHost(ctx context.Context, host string) error {
	return c.changeService(ctx, host, call{method: http.MethodDelete, query: queryOf("force", "true")})
}
