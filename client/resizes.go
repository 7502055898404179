package client

import (
	"context"
	"encoding/json"
	"net/http"
)

// ResizePlan says whether a resize would leave its guest running.
type ResizePlan struct {
	Live bool `json:"live"`
	// WhyCold is set unless it is Live.
	WhyCold string `json:"why_cold,omitempty"`
}

// ResizeOutcome says whether a resize left its guest running, and what the guest has made of it.
type ResizeOutcome struct {
	ResizePlan
	// VCPUs and RAMMiB are what is plugged into the guest, as of the resize or its latest confirm or revert.
	VCPUs  int64 `json:"vcpus,omitempty"`
	RAMMiB int64 `json:"ram_mib,omitempty"`
	// Online means that the guest agent reports those to be in use. Without an agent, nobody knows.
	Online bool `json:"online"`
	// DiskGrows means that the confirm has a disk to grow, and GrowFilesystem that it grows the filesystem too.
	DiskGrows      bool `json:"disk_grows"`
	GrowFilesystem bool `json:"grow_filesystem"`
	// Restarted means that a confirm or a revert restarted the guest, as it was allowed to.
	Restarted bool `json:"restarted"`
	// Problem says what the guest has not done.
	Problem string `json:"problem,omitempty"`
}

// ConfirmOptions are what Ferry adds to Nova's confirm.
type ConfirmOptions struct {
	// Restart restarts a guest that does not reach the size of its live resize while it runs.
	Restart bool `json:"restart,omitempty"`
}

// RevertOptions are what Ferry adds to Nova's revert.
type RevertOptions struct {
	// Restart restarts a guest that does not give back what a live resize gave it.
	Restart bool `json:"restart,omitempty"`
	// KeepWrites takes along what the guest has written since a cold move. Its disks keep their new sizes.
	KeepWrites bool `json:"keep_writes,omitempty"`
	// RollBackVolumes gives up what the guest has written to its local volumes since, as when its host is dead.
	RollBackVolumes bool `json:"roll_back_volumes,omitempty"`
}

// RevertPlan is what a revert without KeepWrites would drop.
type RevertPlan struct {
	// KeepsWrites is true after a live resize, whose revert drops nothing.
	KeepsWrites bool `json:"keeps_writes"`
	// KeepsVolumes means that the server has volumes, which keep their part of the writes.
	KeepsVolumes bool `json:"keeps_volumes,omitempty"`
	// BytesWritten counts the guest's writes since it last started. It is missing if its host cannot say.
	BytesWritten *int64 `json:"bytes_written,omitempty"`
}

// ConfirmWith is Confirm with options.
func (c *Client) ConfirmWith(ctx context.Context, serverID string, options ConfirmOptions) (Request, error) {
	return c.postForServer(ctx, serverID, call{path: pathOf("servers", serverID, "confirm"), body: options})
}

// RevertWith is Revert with options.
func (c *Client) RevertWith(ctx context.Context, serverID string, options RevertOptions) (Request, error) {
	return c.postForServer(ctx, serverID, call{path: pathOf("servers", serverID, "revert"), body: options})
}

func (c *Client) postForServer(ctx context.Context, serverID string, request call) (Request, error) {
	request.method, request.service = http.MethodPost, ferryService
	_, id, err := do[json.RawMessage](ctx, c, request)
	return Request{ID: id, ServerID: serverID}, err
}

// PlanRevert says what Revert would drop, and changes nothing.
func (c *Client) PlanRevert(ctx context.Context, serverID string) (RevertPlan, error) {
	reply, _, err := do[map[string]RevertPlan](ctx, c, call{
		method: http.MethodPost, service: ferryService, path: pathOf("servers", serverID, "revert", "dry-run"),
	})
	return reply["plan"], err
}
