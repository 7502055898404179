package image

import (
	"cmp"
	"encoding/json"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/fault"
)

// patch is one JSON Patch operation. As in Glance, its path must name a top-level key of the image.
type patch struct {
	Op    string          `json:"op" is:"required" enum:"add replace remove"`
	Path  string          `json:"path" is:"required,min=2"`
	Value json.RawMessage `json:"value"`
}

// olderPatchType is the media type of the Image API 2.0's patches.
const olderPatchType = "application/openstack-images-v2.0-json-patch"

// olderPatch is a patch of that type, in which the operation is a key and the path is its value.
type olderPatch struct {
	Add     string          `json:"add" is:"min=2"`
	Replace string          `json:"replace" is:"min=2"`
	Remove  string          `json:"remove" is:"min=2"`
	Value   json.RawMessage `json:"value"`
}

func decodePatches(r *rest.Request) ([]patch, error) {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != olderPatchType {
		return rest.DecodeList[patch](r)
	}
	older, err := rest.DecodeList[olderPatch](r)
	if err != nil {
		return nil, err
	}
	var patches []patch
	for i, p := range older {
		for op, path := range map[string]string{"add": p.Add, "replace": p.Replace, "remove": p.Remove} {
			if path != "" {
				patches = append(patches, patch{op, path, p.Value})
			}
		}
		if len(patches) != i+1 {
			return nil, rest.Invalid(strconv.Itoa(i), "it must have exactly one of add, replace and remove")
		}
	}
	return patches, nil
}

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")

func (p patch) apply(keys map[string]json.RawMessage) error {
	key := unescapePointer.Replace(p.Path[1:])
	switch {
	case strings.LastIndex(p.Path, "/") != 0:
		return rest.Invalid("path", "it must be a slash and the name of one of the image's keys")
	case p.Op != "remove" && p.Value == nil:
		return rest.Invalid("value", "it is required")
	case p.Op != "add" && keys[key] == nil && readOnlyKeys[key] == nil:
		return fault.New(fault.Conflict, "The image has no property %s.", key)
	case p.Op == "remove" && writableKeys[key] != nil:
		return fault.New(fault.Forbidden, "Attribute '%s' may not be removed.", key)
	case p.Op == "remove":
		keys[key] = json.RawMessage("null")
	default:
		keys[key] = p.Value
	}
	return nil
}

func (a *api) update(r *rest.Request) (rest.Reply, error) {
	patches, err := decodePatches(r)
	if err := cmp.Or(err, r.WaitAsHeavy()); err != nil {
		return rest.Reply{}, err
	}
	image, err := a.catalog.Update(r.Context(), r.Caller, r.Var("id"), func(image *catalogdb.Image) error {
		keys := keysOf(image.Properties, viewOf(image).writableFields)
		for _, p := range patches {
			if err := p.apply(keys); err != nil {
				return err
			}
		}
		return apply(keys, image)
	})
	return rest.Reply{Status: http.StatusOK, Body: viewOf(&image)}, err
}

// tag adds a tag, or for a DELETE removes it.
func (a *api) tag(r *rest.Request) (rest.Reply, error) {
	_, err := a.catalog.Update(r.Context(), r.Caller, r.Var("id"), func(image *catalogdb.Image) error {
		at := slices.Index(image.Tags, r.Var("tag"))
		switch {
		case r.Method == http.MethodPut && at < 0:
			image.Tags = append(image.Tags, r.Var("tag"))
		case r.Method == http.MethodPut:
		case at < 0:
			return fault.New(fault.NotFound, "Image %s has no tag %s.", image.ID, r.Var("tag"))
		default:
			image.Tags = slices.Delete(image.Tags, at, at+1)
		}
		return nil
	})
	return rest.Empty(http.StatusNoContent), err
}
