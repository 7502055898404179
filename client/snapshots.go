package client

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// Snapshot is all of a server's disks at one instant. It lies on the server's host, and moves with the server.
type Snapshot struct {
	ID          string `json:"id"`
	ServerID    string `json:"server_id"`
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Ready is false while it is being taken or deleted.
	Ready bool `json:"ready"`
	// Consistency is "frozen" if the guest agent had frozen the filesystems, "stopped" if the guest was off, and
	// otherwise "crash": as a power cut would have left them. WhyNotFrozen gives the reason for that.
	Consistency  string `json:"consistency,omitempty"`
	WhyNotFrozen string `json:"why_not_frozen,omitempty"`
	// Bytes is the space that it adds to that of older snapshots.
	Bytes     int64     `json:"bytes"`
	CreatedAt time.Time `json:"created_at"`
}

// SnapshotOptions describe a new snapshot. One with no Name is named after the time.
type SnapshotOptions struct {
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
}

// RollbackOptions say what becomes of the disks that a rollback replaces. By default they are kept as a snapshot
// that is named after the time.
type RollbackOptions struct {
	// KeepAs names that snapshot.
	KeepAs string `json:"keep_as,omitempty"`
	// Discard keeps none, and cuts the guest's power in place of a shutdown.
	Discard bool `json:"discard,omitempty"`
}

// Snapshots lists a server's snapshots, oldest first.
func (c *Client) Snapshots(ctx context.Context, serverID string) ([]Snapshot, error) {
	reply, _, err := do[map[string][]Snapshot](ctx, c, call{
		method: http.MethodGet, service: ferryService, path: pathOf("servers", serverID, "snapshots"),
	})
	return reply["snapshots"], err
}

// CreateSnapshot begins a snapshot, and returns it as it is then.
func (c *Client) CreateSnapshot(
	ctx context.Context,
	serverID string,
	options SnapshotOptions,
) (Snapshot, Request, error) {
	reply, id, err := do[map[string]Snapshot](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: pathOf("servers", serverID, "snapshots"), body: options,
	})
	return reply["snapshot"], Request{ID: id, ServerID: serverID}, err
}

// Rollback puts a server's disks back as they were in a snapshot. A running server is restarted.
func (c *Client) Rollback(ctx context.Context, serverID, snapshotID string, options RollbackOptions) (Request, error) {
	return c.postForServer(ctx, serverID,
		call{path: pathOf("servers", serverID, "snapshots", snapshotID, "rollback"), body: options})
}

// DeleteSnapshot begins the deletion of a snapshot.
func (c *Client) DeleteSnapshot(ctx context.Context, serverID, snapshotID string) (Request, error) {
	_, id, err := do[json.RawMessage](ctx, c, call{
		method: http.MethodDelete, service: ferryService, path: pathOf("servers", serverID, "snapshots", snapshotID),
	})
	return Request{ID: id, ServerID: serverID}, err
}
