package client

import (
	"context"
	"net/http"
	"time"
)

// Fence is one attempt to power a host off through its fence devices.
type Fence struct {
	ID   int64  `json:"id"`
	Host string `json:"host"`
	// State is running, off, failed or ended. Only off is proof that the host is off. A proof has ended once the
	// host has reported again.
	State   string `json:"state"`
	AskedBy string `json:"asked_by"`
	Reason  string `json:"reason,omitempty"`
	// Devices names the devices that have confirmed it.
	Devices []string `json:"devices,omitempty"`
	// Problem says why it has failed.
	Problem   string     `json:"problem,omitempty"`
	CreatedAt time.Time  `json:"created_at"`
	OffAt     *time.Time `json:"off_at,omitempty"`
	EndedAt   *time.Time `json:"ended_at,omitempty"`
	// EndedBy is returned if the host has reported, withdrawn if an operator has undone its force-down, or replaced
	// if a later fence is the proof.
	EndedBy string `json:"ended_by,omitempty"`
}

// FenceOptions describe a new fence.
type FenceOptions struct {
	Reason string `json:"reason,omitempty"`
}

// FenceDevice is what one of a host's fence devices said when it was checked.
type FenceDevice struct {
	Name  string `json:"name"`
	Agent string `json:"agent,omitempty"`
	// Power is on or off. It is empty if the device did not say.
	Power   string `json:"power,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// FenceHost begins to cut a host's power, or joins the fence that is under way. It is for administrators.
func (c *Client) FenceHost(ctx context.Context, host string, options FenceOptions) (Fence, error) {
	reply, _, err := do[map[string]Fence](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: pathOf("hosts", host, "fences"), body: options,
	})
	return reply["fence"], err
}

// Fences lists a host's latest fences, newest first. It is for administrators.
func (c *Client) Fences(ctx context.Context, host string) ([]Fence, error) {
	return get[[]Fence](ctx, c, ferryService, pathOf("hosts", host, "fences"), "fences", nil)
}

// CheckFenceDevices asks each of a host's fence devices for its status, which changes nothing. The list is
// empty for a host that has none. It is for administrators.
func (c *Client) CheckFenceDevices(ctx context.Context, host string) ([]FenceDevice, error) {
	reply, _, err := do[map[string][]FenceDevice](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: pathOf("hosts", host, "fence-check"),
	})
	return reply["devices"], err
}
