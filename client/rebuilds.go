package client

import (
	"context"
	"encoding/json"
)

// RebuildOptions name a server's new image. The other fields may be left empty, and then change nothing.
type RebuildOptions struct {
	ImageID           string `json:"imageRef"`
	Name              string `json:"name,omitempty"`
	KeyName           string `json:"key_name,omitempty"`
	UserData          []byte `json:"user_data,omitempty"`
	PreserveEphemeral bool   `json:"preserve_ephemeral,omitempty"`
	// ReimageBootVolume replaces the data of the volume that the server boots from. Without it such a server keeps
	// that data, and ImageID must be the volume's own image.
	ReimageBootVolume bool `json:"-"`
}

// Rebuild asks for a server to get new disks from an image. What is on its present ones is lost, but not on its
// volumes.
func (c *Client) Rebuild(ctx context.Context, serverID string, options RebuildOptions) (Request, error) {
	action := actionCall(serverID, "rebuild", nil)
	action.body = map[string]RebuildOptions{"rebuild": options}
	if options.ReimageBootVolume {
		action.microversion = "compute 2.93"
	}
	_, id, err := do[json.RawMessage](ctx, c, action)
	return Request{ID: id, ServerID: serverID}, err
}

// Rescue asks for a server to boot from an image, or from its own if imageID is "".
func (c *Client) Rescue(ctx context.Context, serverID, imageID string) (Request, error) {
	var args map[string]string
	if imageID != "" {
		args = map[string]string{"rescue_image_ref": imageID}
	}
	action := actionCall(serverID, "rescue", args)
	action.microversion = "compute 2.87" // It allows a server that boots from a volume.
	_, id, err := do[json.RawMessage](ctx, c, action)
	return Request{ID: id, ServerID: serverID}, err
}

// UnshelveOptions may say where an offloaded server goes.
type UnshelveOptions struct {
	// Zone pins the server to a zone, and AnyZone lifts its pin.
	Zone    string
	AnyZone bool
	// Host is for administrators.
	Host string
}

// Unshelve asks for a shelved server to be started again.
func (c *Client) Unshelve(ctx context.Context, serverID string, options UnshelveOptions) (Request, error) {
	action, args := actionCall(serverID, "unshelve", nil), map[string]*string{}
	if options.Zone != "" {
		args["availability_zone"] = &options.Zone
	} else if options.AnyZone {
		args["availability_zone"] = nil
	}
	if options.Host != "" {
		args["host"] = &options.Host
	}
	if len(args) > 0 {
		action.microversion, action.body = "compute 2.91", map[string]map[string]*string{"unshelve": args}
	}
	_, id, err := do[json.RawMessage](ctx, c, action)
	return Request{ID: id, ServerID: serverID}, err
}
