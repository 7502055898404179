package client

import (
	"context"
	"net/http"
)

// VolumeType is a name for a backend, which its extra spec volume_backend_name chooses.
type VolumeType struct {
	ID          string            `json:"id,omitempty"`
	Name        string            `json:"name"`
	Description string            `json:"description"`
	Public      bool              `json:"is_public"`
	ExtraSpecs  map[string]string `json:"extra_specs"`
}

// VolumeTypes lists the types that the project may use.
func (c *Client) VolumeTypes(ctx context.Context) ([]VolumeType, error) {
	return get[[]VolumeType](ctx, c, volumeService, "/types", "volume_types", nil)
}

// CreateVolumeType adds a type. It is for administrators.
func (c *Client) CreateVolumeType(ctx context.Context, t VolumeType) (VolumeType, error) {
	reply, _, err := do[map[string]VolumeType](ctx, c, call{
		method: http.MethodPost, service: volumeService, path: "/types", body: map[string]VolumeType{"volume_type": t},
	})
	return reply["volume_type"], err
}

// DeleteVolumeType removes a type that no volume has. It is for administrators.
func (c *Client) DeleteVolumeType(ctx context.Context, nameOrID string) error {
	return c.exec(ctx, http.MethodDelete, volumeService, pathOf("types", nameOrID), nil)
}
