package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// VolumeSnapshot is a volume's data as it was at one instant.
type VolumeSnapshot struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	VolumeID  string    `json:"volume_id"`
	Status    string    `json:"status"`
	SizeGiB   int64     `json:"size_gib"`
	CreatedAt time.Time `json:"created_at"`
}

type cinderSnapshot struct {
	VolumeSnapshot
	Size int64 `json:"size"`
	// Created has no zone, so it hides the field that would fail to parse it.
	Created string `json:"created_at"`
}

func (c *Client) volumeSnapshots(ctx context.Context, allProjects bool, query url.Values) ([]VolumeSnapshot, error) {
	query.Set("all_tenants", fmt.Sprint(allProjects))
	found, err := getAll(ctx, c, volumeService, "/snapshots", "snapshots", query,
		func(s cinderSnapshot) string { return s.ID })
	snapshots := make([]VolumeSnapshot, len(found))
	for i, s := range found {
		s.SizeGiB = s.Size
		s.CreatedAt, _ = time.Parse("2006-01-02T15:04:05", s.Created)
		snapshots[i] = s.VolumeSnapshot
	}
	return snapshots, err
}

// VolumeSnapshots lists the snapshots of a volume or, if volumeID is "", of the project, newest first.
func (c *Client) VolumeSnapshots(ctx context.Context, volumeID string) ([]VolumeSnapshot, error) {
	if volumeID == "" {
		return c.volumeSnapshots(ctx, false, url.Values{})
	}
	return c.volumeSnapshots(ctx, true, url.Values{"volume_id": {volumeID}})
}

// VolumeSnapshot finds a snapshot of a volume by its id or its name.
func (c *Client) VolumeSnapshot(ctx context.Context, nameOrID string) (VolumeSnapshot, error) {
	if isUUID(nameOrID) {
		if found, err := c.volumeSnapshots(ctx, true, url.Values{"id": {nameOrID}}); len(found) > 0 {
			return found[0], err
		}
	}
	return findNamed(c, "volume snapshot", nameOrID, func(s VolumeSnapshot) string { return s.ID },
		func(allProjects bool) ([]VolumeSnapshot, error) {
			return c.volumeSnapshots(ctx, allProjects, url.Values{"name": {nameOrID}})
		})
}

// CreateVolumeSnapshot begins a snapshot of a volume, attached or not. The request's VolumeID is the snapshot's id.
func (c *Client) CreateVolumeSnapshot(ctx context.Context, volumeID, name string) (Request, error) {
	reply, request, err := volumeCall[created](ctx, c, "", call{
		method: http.MethodPost, path: "/snapshots",
		body: map[string]map[string]string{"snapshot": {"volume_id": volumeID, "name": name, "force": "true"}},
	})
	request.VolumeID = reply["snapshot"].ID
	return request, err
}

// DeleteVolumeSnapshot begins the deletion of a snapshot of a volume.
func (c *Client) DeleteVolumeSnapshot(ctx context.Context, id string) (Request, error) {
	_, request, err := volumeCall[json.RawMessage](ctx, c, id,
		call{method: http.MethodDelete, path: pathOf("snapshots", id)})
	return request, err
}
