package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
)

// Flavor is a server size. A server's own copy has no ID.
type Flavor struct {
	ID      string `json:"id,omitempty"`
	Name    string `json:"name"`
	VCPUs   int64  `json:"vcpus"`
	RAMMiB  int64  `json:"ram"`
	DiskGiB int64  `json:"disk"`
}

// Flavors lists those that the user may see.
func (c *Client) Flavors(ctx context.Context) ([]Flavor, error) {
	return getAll(ctx, c, computeService, "/flavors/detail", "flavors", queryOf("is_public", "None"), func(f Flavor) string { return f.ID })
}

// Flavor finds a flavor by its id or its name.
func (c *Client) Flavor(ctx context.Context, nameOrID string) (Flavor, error) {
	id := func(f Flavor) string { return f.ID }
	all, err := c.Flavors(ctx)
	if err != nil {
		return Flavor{}, err
	}
	if at := slices.IndexFunc(all, func(f Flavor) bool { return f.ID == nameOrID }); at >= 0 {
		return all[at], nil
	}
	return only("flavor", nameOrID, slices.DeleteFunc(all, func(f Flavor) bool { return f.Name != nameOrID }), id)
}

// CreateFlavor adds a public flavor.
func (c *Client) CreateFlavor(ctx context.Context, flavor Flavor) (Flavor, error) {
	reply, _, err := do[map[string]Flavor](ctx, c, call{
		method: http.MethodPost, service: computeService, path: "/flavors", body: map[string]Flavor{"flavor": flavor},
	})
	return reply["flavor"], err
}

// Image is a disk that servers are built from.
type Image struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name"`
	// DiskFormat is qcow2 or raw.
	DiskFormat string `json:"disk_format"`
}

// Image finds an image by its id or its name.
func (c *Client) Image(ctx context.Context, nameOrID string) (Image, error) {
	id := func(i Image) string { return i.ID }
	var matches []Image
	for _, key := range []string{"id", "name"} {
		if len(matches) == 0 && nameOrID != "" && (key == "name" || isUUID(nameOrID)) {
			var err error
			if matches, err = getAll(ctx, c, imageService, "/v2/images", "images", queryOf(key, nameOrID), id); err != nil {
				return Image{}, err
			}
		}
	}
	return only("image", nameOrID, matches, id)
}

// CreateImage adds an image with the given content. If the content is refused, no image is left.
func (c *Client) CreateImage(ctx context.Context, image Image, content io.Reader) (Image, error) {
	image, _, err := do[Image](ctx, c, call{method: http.MethodPost, service: imageService, path: "/v2/images", body: image})
	if err != nil {
		return Image{}, err
	}
	path := pathOf("v2", "images", image.ID)
	if _, _, err := do[json.RawMessage](ctx, c, call{method: http.MethodPut, service: imageService, path: path + "/file", upload: io.NopCloser(content)}); err != nil {
		_, _, deleteErr := do[json.RawMessage](context.WithoutCancel(ctx), c, call{method: http.MethodDelete, service: imageService, path: path})
		return Image{}, errors.Join(err, deleteErr)
	}
	return image, nil
}
