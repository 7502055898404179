package images

import (
	"cmp"
	"context"
	"maps"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	glance "github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"github.com/ferry/ferry/catalog/remote"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// PropertyEdit sets an image's properties or deletes one. With Replace, Set replaces all of them.
type PropertyEdit struct {
	Set     map[string]string
	Replace bool
	Delete  string
}

// NoProperty is the error for a property that an image lacks.
func NoProperty(id, key string) error {
	return fault.New(fault.NotFound, "Image %s has no property %s.", id, key)
}

// Apply gives the image a new, edited set of properties.
func (e PropertyEdit) Apply(image *catalogdb.Image) error {
	properties := map[string]string{}
	if !e.Replace {
		maps.Copy(properties, image.Properties)
	}
	maps.Copy(properties, e.Set)
	if _, has := properties[e.Delete]; e.Delete != "" && !has {
		return NoProperty(image.ID, e.Delete)
	}
	delete(properties, e.Delete)
	image.Properties = properties
	return checkPropertyNames(e.Set)
}

// fieldNames are the keys of an image's own fields in the Image API, which shows its properties beside them.
var fieldNames = strings.Fields(`id name owner visibility protected os_hidden container_format disk_format min_ram
	min_disk tags status size virtual_size checksum os_hash_algo os_hash_value created_at updated_at self file schema`)

func checkPropertyNames(properties map[string]string) error {
	for _, name := range fieldNames {
		if _, set := properties[name]; set {
			return fault.New(fault.Invalid, "%s is a field of every image, so no property may have that name.", name)
		}
	}
	return nil
}

// Remove implements Source.
func (c *Catalog) Remove(ctx context.Context, caller cloud.Caller, _, id string) error {
	return c.Delete(ctx, caller, id)
}

// EditProperties implements Source.
func (c *Catalog) EditProperties(
	ctx context.Context, caller cloud.Caller, _, id string, edit PropertyEdit,
) (map[string]string, error) {
	image, err := c.Update(ctx, caller, id, edit.Apply)
	return image.Properties, err
}

// Remove implements Source. The local copy is evicted like any other.
func (g *Glance) Remove(ctx context.Context, _ cloud.Caller, token, id string) error {
	if _, err := g.describe(ctx, token, id); err != nil {
		return err
	}
	_, err := remote.Call(ctx, g.service, token,
		func(ctx context.Context, client *gophercloud.ServiceClient) (struct{}, error) {
			return struct{}{}, glance.Delete(ctx, client, id).ExtractErr()
		})
	return err
}

var escapePointer = strings.NewReplacer("~", "~0", "/", "~1")

// EditProperties implements Source. It sends only the differences, so that it undoes no concurrent change.
func (g *Glance) EditProperties(
	ctx context.Context, _ cloud.Caller, token, id string, edit PropertyEdit,
) (map[string]string, error) {
	upstream, err := g.describe(ctx, token, id)
	before, after := upstream.row(), upstream.row()
	if err := cmp.Or(err, edit.Apply(&after)); err != nil {
		return nil, err
	}
	var patch glance.UpdateOpts
	for key := range before.Properties {
		if _, kept := after.Properties[key]; !kept {
			patch = append(patch, glance.UpdateImageProperty{Op: glance.RemoveOp, Name: escapePointer.Replace(key)})
		}
	}
	for key, value := range edit.Set {
		patch = append(patch, glance.UpdateImageProperty{Op: glance.AddOp, Name: escapePointer.Replace(key), Value: value})
	}
	updated, err := remote.Call(ctx, g.service, token,
		func(ctx context.Context, client *gophercloud.ServiceClient) (*glance.Image, error) {
			return glance.Update(ctx, client, id, patch).Extract()
		})
	if err != nil {
		return nil, err
	}
	return glanceImage{*updated}.row().Properties, nil
}
