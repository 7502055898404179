package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
)

// Image is a disk that servers are built from.
type Image struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name"`
	// DiskFormat is qcow2 or raw.
	DiskFormat string `json:"disk_format"`
}

// ImageDetails is an image with what the cloud knows of it.
type ImageDetails struct {
	Image
	Status string `json:"status"`
	// Owner is a project's id, and Visibility is public, private, shared or community.
	Owner      string `json:"owner"`
	Visibility string `json:"visibility"`
	Size       int64  `json:"size"`
}

func imageID(i ImageDetails) string { return i.ID }

func (c *Client) images(ctx context.Context, pairs ...string) ([]ImageDetails, error) {
	return getAll(ctx, c, imageService, "/v2/images", "images", queryOf(pairs...), imageID)
}

// Images lists the project's own images, the public ones, and the shared ones that the project has accepted.
// An administrator also gets other projects' images, except their community images.
func (c *Client) Images(ctx context.Context) ([]ImageDetails, error) { return c.images(ctx) }

// ImagesOffered lists the images that other projects share with this one, and that it has neither accepted
// nor rejected.
func (c *Client) ImagesOffered(ctx context.Context) ([]ImageDetails, error) {
	found, err := c.images(ctx, "visibility", "shared", "member_status", "pending")
	return slices.DeleteFunc(found, func(i ImageDetails) bool { return i.Owner == c.CurrentProject().ID }), err
}

// Image finds an image by its id or its name. The project's own images and the public ones take precedence,
// because another project can give its image any name.
func (c *Client) Image(ctx context.Context, nameOrID string) (Image, error) {
	if isUUID(nameOrID) {
		image, _, err := do[Image](ctx, c, call{
			method: http.MethodGet, service: imageService, path: pathOf("v2", "images", nameOrID),
		})
		if !hasStatus(err, http.StatusNotFound) {
			return image, err
		}
	}
	var matches []ImageDetails
	if nameOrID != "" {
		var err error
		matches, err = c.images(ctx, "name", nameOrID)
		if err != nil {
			return Image{}, err
		}
	}
	foreign := func(i ImageDetails) bool { return i.Visibility != "public" && i.Owner != c.CurrentProject().ID }
	trusted := slices.DeleteFunc(slices.Clone(matches), foreign)
	if len(trusted) > 0 {
		matches = trusted
	}
	found, err := exactlyOne("image", nameOrID, matches, imageID)
	return found.Image, err
}

// CreateImage adds an image with the given content. If the content is refused, no image is left.
func (c *Client) CreateImage(ctx context.Context, image Image, content io.Reader) (Image, error) {
	image, _, err := do[Image](ctx, c, call{
		method: http.MethodPost, service: imageService, path: "/v2/images", body: image,
	})
	if err != nil {
		return Image{}, err
	}
	path := pathOf("v2", "images", image.ID)
	_, _, err = do[json.RawMessage](ctx, c, call{
		method: http.MethodPut, service: imageService, path: path + "/file", upload: io.NopCloser(content),
	})
	if err != nil {
		_, _, deleteErr := do[json.RawMessage](context.WithoutCancel(ctx), c, call{
			method: http.MethodDelete, service: imageService, path: path,
		})
		return Image{}, errors.Join(err, deleteErr)
	}
	return image, nil
}

// ShareImage offers an image whose visibility is shared to another project.
func (c *Client) ShareImage(ctx context.Context, id, projectID string) error {
	return c.exec(ctx, http.MethodPost, imageService,
		pathOf("v2", "images", id, "members"), map[string]string{"member": projectID})
}

// UnshareImage stops sharing an image with a project. The project's servers keep their disks.
func (c *Client) UnshareImage(ctx context.Context, id, projectID string) error {
	return c.exec(ctx, http.MethodDelete, imageService, pathOf("v2", "images", id, "members", projectID), nil)
}

// AcceptImage puts an image that was offered into the project's lists.
func (c *Client) AcceptImage(ctx context.Context, id string) error {
	path := pathOf("v2", "images", id, "members", c.CurrentProject().ID)
	return c.exec(ctx, http.MethodPut, imageService, path, map[string]string{"status": "accepted"})
}

// SaveImage asks for an image of a server's root disk, and returns the image's id. The image is active once the
// request's work has ended.
func (c *Client) SaveImage(
	ctx context.Context, serverID, name string, properties map[string]string,
) (imageID string, _ Request, _ error) {
	type args struct {
		Name     string            `json:"name"`
		Metadata map[string]string `json:"metadata,omitempty"`
	}
	action := actionCall(serverID, "createImage", nil)
	action.body = map[string]args{"createImage": {name, properties}}
	reply, id, err := do[struct {
		ImageID string `json:"image_id"`
	}](ctx, c, action)
	return reply.ImageID, Request{ID: id, ServerID: serverID}, err
}

// DeleteImage deletes an image. Servers that were built from it keep their disks.
func (c *Client) DeleteImage(ctx context.Context, id string) error {
	return c.exec(ctx, http.MethodDelete, imageService, pathOf("v2", "images", id), nil)
}
