package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// volumeMicroversion is the first that extends a volume while it is attached.
const volumeMicroversion = "volume 3.42"

// Volume is a disk that outlives its server.
type Volume struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	ProjectID   string `json:"project_id"`
	// Status is Cinder's, such as available or in-use.
	Status  string `json:"status"`
	SizeGiB int64  `json:"size_gib"`
	// Type is the name of its type.
	Type string `json:"type"`
	// Backend is local or rbd.
	Backend string `json:"backend"`
	Zone    string `json:"zone,omitempty"`
	// Host holds a local volume. It is set only for administrators.
	Host     string            `json:"host,omitempty"`
	Bootable bool              `json:"bootable"`
	ReadOnly bool              `json:"read_only"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// ServerID is set from the beginning of an attach to the end of a detach.
	ServerID            string `json:"server_id,omitempty"`
	ServerName          string `json:"server_name,omitempty"`
	Device              string `json:"device,omitempty"`
	DeleteOnTermination bool   `json:"delete_on_termination,omitempty"`
	// Fault says why the latest operation failed.
	Fault     string    `json:"fault,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	// Operation is the one under way. A list leaves it out.
	Operation *Operation `json:"operation,omitempty"`
}

// VolumeOptions describe a new volume. It has at most one source, and then may leave out its size.
type VolumeOptions struct {
	Name        string            `json:"name,omitempty"`
	Description string            `json:"description,omitempty"`
	SizeGiB     int64             `json:"size,omitempty"`
	Type        string            `json:"volume_type,omitempty"`
	Zone        string            `json:"availability_zone,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	ImageID     string            `json:"imageRef,omitempty"`
	SnapshotID  string            `json:"snapshot_id,omitempty"`
	SourceID    string            `json:"source_volid,omitempty"`
	// NearServerID names a server on whose host a local volume is to be made.
	NearServerID string `json:"-"`
}

// AttachOptions say how a server gets a volume.
type AttachOptions struct {
	// Device is a name such as /dev/vdb, or "" for the first that is free.
	Device              string `json:"device,omitempty"`
	DeleteOnTermination bool   `json:"delete_on_termination,omitempty"`
}

// VolumeMove names the host for a detached local volume, or leaves that to the scheduler.
type VolumeMove struct {
	Host string `json:"host,omitempty"`
}

func volumeID(v Volume) string { return v.ID }

func (c *Client) volumes(ctx context.Context, allProjects bool, query url.Values) ([]Volume, error) {
	query.Set("all_projects", fmt.Sprint(allProjects))
	return getAll(ctx, c, ferryService, "/volumes", "volumes", query, volumeID)
}

// Volumes lists the project's volumes or, for an administrator, those of all projects, newest first.
func (c *Client) Volumes(ctx context.Context, allProjects bool) ([]Volume, error) {
	return c.volumes(ctx, allProjects, url.Values{})
}

// Volume finds a volume by its id or its name. An administrator's own project is searched first.
func (c *Client) Volume(ctx context.Context, nameOrID string) (Volume, error) {
	show := func(id string) (Volume, error) {
		return get[Volume](ctx, c, ferryService, pathOf("volumes", id), "volume", nil)
	}
	if isUUID(nameOrID) {
		if volume, err := show(nameOrID); !hasStatus(err, http.StatusNotFound) {
			return volume, err
		}
	}
	volume, err := findNamed(c, "volume", nameOrID, volumeID, func(allProjects bool) ([]Volume, error) {
		return c.volumes(ctx, allProjects, url.Values{"name": {nameOrID}})
	})
	if err != nil {
		return volume, err
	}
	return show(volume.ID)
}

// findNamed returns the one item that list gives in the caller's project or else, for an administrator, in any.
func findNamed[T any](
	c *Client, kind, name string, id func(T) string, list func(allProjects bool) ([]T, error),
) (found T, err error) {
	if name == "" {
		return exactlyOne(kind, name, nil, id)
	}
	matches, err := list(false)
	if err == nil && len(matches) == 0 && c.isAdmin() {
		matches, err = list(true)
	}
	if err != nil {
		return found, err
	}
	return exactlyOne(kind, name, matches, id)
}

// volumeCall makes a call to the Block Storage API that begins work on a volume or a snapshot.
func volumeCall[Reply any](ctx context.Context, c *Client, id string, request call) (Reply, Request, error) {
	request.service, request.microversion = volumeService, volumeMicroversion
	reply, requestID, err := do[Reply](ctx, c, request)
	return reply, Request{ID: requestID, VolumeID: id}, err
}

func actOnVolume[Args any](ctx context.Context, c *Client, id, action string, args Args) (Request, error) {
	_, request, err := volumeCall[json.RawMessage](ctx, c, id,
		call{method: http.MethodPost, path: pathOf("volumes", id, "action"), body: map[string]Args{action: args}})
	return request, err
}

// created is the reply to a create, under whichever key.
type created map[string]struct {
	ID string `json:"id"`
}

// CreateVolume begins a volume. The request's VolumeID is its id.
func (c *Client) CreateVolume(ctx context.Context, options VolumeOptions) (Request, error) {
	body := struct {
		Volume VolumeOptions     `json:"volume"`
		Hints  map[string]string `json:"OS-SCH-HNT:scheduler_hints,omitempty"`
	}{Volume: options}
	if options.NearServerID != "" {
		body.Hints = map[string]string{"local_to_instance": options.NearServerID}
	}
	reply, request, err := volumeCall[created](ctx, c, "", call{method: http.MethodPost, path: "/volumes", body: body})
	request.VolumeID = reply["volume"].ID
	return request, err
}

// DeleteVolume begins the deletion of a detached volume. One that has snapshots needs withSnapshots.
func (c *Client) DeleteVolume(ctx context.Context, id string, withSnapshots bool) (Request, error) {
	_, request, err := volumeCall[json.RawMessage](ctx, c, id, call{
		method: http.MethodDelete, path: pathOf("volumes", id), query: url.Values{"cascade": {fmt.Sprint(withSnapshots)}},
	})
	return request, err
}

// AttachVolume gives a server a volume. A local one on another host is brought over first.
func (c *Client) AttachVolume(ctx context.Context, serverID, volumeID string, options AttachOptions) (Request, error) {
	type attachment struct {
		VolumeID string `json:"volumeId"`
		AttachOptions
	}
	_, id, err := do[json.RawMessage](ctx, c, call{
		method: http.MethodPost, service: computeService, path: pathOf("servers", serverID, "os-volume_attachments"),
		body: map[string]attachment{"volumeAttachment": {volumeID, options}},
	})
	return Request{ID: id, ServerID: serverID}, err
}

// DetachVolume takes a volume from its server. Force is an administrator's way out when the server's host is dead.
func (c *Client) DetachVolume(ctx context.Context, serverID, volumeID string, force bool) (Request, error) {
	if force {
		request, err := actOnVolume(ctx, c, volumeID, "os-force_detach", struct{}{})
		return Request{ID: request.ID, ServerID: serverID}, err
	}
	_, id, err := do[json.RawMessage](ctx, c, call{
		method: http.MethodDelete, service: computeService,
		path: pathOf("servers", serverID, "os-volume_attachments", volumeID),
	})
	return Request{ID: id, ServerID: serverID}, err
}

// ExtendVolume makes a volume larger, attached or not.
func (c *Client) ExtendVolume(ctx context.Context, id string, sizeGiB int64) (Request, error) {
	return actOnVolume(ctx, c, id, "os-extend", map[string]int64{"new_size": sizeGiB})
}

// RetypeVolume gives a volume another type, and moves its data if that has another backend. Otherwise there is nothing
// to wait for, and the request has no ID.
func (c *Client) RetypeVolume(ctx context.Context, id, typeNameOrID string) (Request, error) {
	request, err := actOnVolume(ctx, c, id, "os-retype",
		map[string]string{"new_type": typeNameOrID, "migration_policy": "on-demand"})
	if err != nil {
		return request, err
	} else if _, err := c.Operation(ctx, request); hasStatus(err, http.StatusNotFound) {
		request.ID = ""
	}
	return request, nil
}

// MoveVolume takes a detached local volume to another host. It is for administrators.
func (c *Client) MoveVolume(ctx context.Context, id string, move VolumeMove) (Request, error) {
	_, requestID, err := do[json.RawMessage](ctx, c,
		call{method: http.MethodPost, service: ferryService, path: pathOf("volumes", id, "move"), body: move})
	return Request{ID: requestID, VolumeID: id}, err
}

// SaveVolumeImage begins a private image of a volume, as qcow2 or raw. Force allows a volume that is attached.
func (c *Client) SaveVolumeImage(
	ctx context.Context, id, name, format string, force bool,
) (imageID string, _ Request, _ error) {
	const action = "os-volume_upload_image"
	reply, request, err := volumeCall[map[string]struct {
		ImageID string `json:"image_id"`
	}](ctx, c, id, call{
		method: http.MethodPost, path: pathOf("volumes", id, "action"),
		body: map[string]map[string]string{action: {"image_name": name, "disk_format": format, "force": fmt.Sprint(force)}},
	})
	return reply[action].ImageID, request, err
}
