package images

import (
	"context"
	"net/url"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Source is where servers' images come from: the built-in Catalog, or a Glance.
type Source interface {
	// Resolve returns an image that the caller, who holds token, may build from, and that agents can download.
	Resolve(ctx context.Context, caller cloud.Caller, token, id string) (cloud.Image, error)
	// Describe finds an image that the caller may see.
	Describe(ctx context.Context, caller cloud.Caller, token, id string) (catalogdb.Image, error)
	// Search returns the first part of a page of the images that match a Glance query. If more is true, the
	// page continues after the last image returned.
	Search(
		ctx context.Context, caller cloud.Caller, token string, query url.Values, page db.Page,
	) (_ []catalogdb.Image, more bool, _ error)
	// Remove deletes an image of the caller's.
	Remove(ctx context.Context, caller cloud.Caller, token, id string) error
	// EditProperties changes an image of the caller's, and returns its properties.
	EditProperties(
		ctx context.Context, caller cloud.Caller, token, id string, edit PropertyEdit,
	) (map[string]string, error)
}

// Describe implements Source.
func (c *Catalog) Describe(ctx context.Context, caller cloud.Caller, _, id string) (catalogdb.Image, error) {
	return Get(c.db.Read(ctx), caller, id)
}

// Resolve implements Source.
func (c *Catalog) Resolve(ctx context.Context, caller cloud.Caller, _, id string) (cloud.Image, error) {
	image, err := Get(c.db.Read(ctx), caller, id)
	if err == nil && image.Status == Saving {
		err = fault.New(fault.Invalid, "Image %s is not active: it is still being saved.", image.ID)
	} else if err == nil && image.Status == Deactivated {
		err = fault.New(fault.Invalid, "Image %s is not active: it has been deactivated.", image.ID)
	} else if err == nil && image.Status != Active {
		err = fault.New(fault.Invalid, "Image %s is not active: its file has not been uploaded.", image.ID)
	}
	return image.Copy(), fault.AsInvalid(err)
}
