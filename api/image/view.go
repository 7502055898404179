package image

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// settable holds the keys that a client may give. Any key that is in neither it nor reported is a property.
type settable struct {
	ID              string           `json:"id"`
	Name            string           `json:"name"`
	Owner           string           `json:"owner"`
	Visibility      string           `json:"visibility"`
	Protected       bool             `json:"protected"`
	Hidden          bool             `json:"os_hidden"`
	ContainerFormat string           `json:"container_format"`
	DiskFormat      cloud.DiskFormat `json:"disk_format"`
	MinRAM          int64            `json:"min_ram"`
	MinDisk         int64            `json:"min_disk"`
	Tags            []string         `json:"tags"`
}

type reported struct {
	Status      string  `json:"status"`
	Size        *int64  `json:"size"`
	VirtualSize *int64  `json:"virtual_size"`
	Checksum    *string `json:"checksum"`
	HashAlgo    *string `json:"os_hash_algo"`
	HashValue   *string `json:"os_hash_value"`
	CreatedAt   string  `json:"created_at"`
	UpdatedAt   string  `json:"updated_at"`
	Self        string  `json:"self"`
	File        string  `json:"file"`
	Schema      string  `json:"schema"`
}

// view is an image as Glance shows it, with its properties among its own keys.
type view struct {
	settable
	reported
	properties map[string]string
}

func viewOf(i *catalogdb.Image) view {
	self := "/v2/images/" + i.ID
	v := view{
		settable{
			ID: i.ID, Name: i.Name, Owner: i.ProjectID, Visibility: i.Visibility, Protected: i.Protected,
			ContainerFormat: i.ContainerFormat, DiskFormat: i.DiskFormat, MinRAM: i.MinRAMMiB, MinDisk: i.MinDiskGiB,
			Tags: append([]string{}, i.Tags...),
		},
		reported{
			Status: i.Status, CreatedAt: rest.Seconds(i.CreatedAt), UpdatedAt: rest.Seconds(i.UpdatedAt),
			Self: self, File: self + "/file", Schema: "/v2/schemas/image",
		},
		i.Properties,
	}
	if i.Status == images.Active {
		v.Size, v.VirtualSize, v.Checksum, v.HashAlgo, v.HashValue = &i.Size, &i.VirtualSize, &i.MD5, new(
			"sha256",
		), &i.SHA256
	}
	return v
}

func (v view) MarshalJSON() ([]byte, error) {
	return json.Marshal(keysOf(v.properties, v.settable, v.reported))
}

// keysOf merges the JSON objects of values that always encode.
func keysOf(objects ...any) map[string]json.RawMessage {
	keys := map[string]json.RawMessage{}
	for _, object := range objects {
		if encoded, _ := json.Marshal(object); string(encoded) != "null" {
			_ = json.Unmarshal(encoded, &keys)
		}
	}
	return keys
}

var settableKeys, reportedKeys = keysOf(settable{}), keysOf(reported{})

func decodeImage(r *rest.Request) (catalogdb.Image, error) {
	given, err := rest.Decode[map[string]json.RawMessage](r)
	if err != nil {
		return catalogdb.Image{}, err
	}
	var image catalogdb.Image
	err = apply(given, &image)
	return image, err
}

// apply sets all that a client may set of an image. What is not given becomes empty.
func apply(given map[string]json.RawMessage, image *catalogdb.Image) (err error) {
	own, properties := maps.Clone(settableKeys), map[string]string{}
	for key, value := range given {
		switch {
		case reportedKeys[key] != nil:
			return fault.New(fault.Forbidden, "Attribute '%s' is read-only.", key)
		case string(value) == "null":
		case own[key] != nil:
			own[key] = value
		default:
			properties[key], err = rest.Parse[string](key, value)
			if err != nil {
				return err
			}
		}
	}
	encoded, err := json.Marshal(own)
	if err != nil {
		return err
	}
	s, err := rest.Parse[settable]("", encoded)
	if err == nil && s.Hidden {
		err = rest.Invalid("os_hidden", "Ferry has no hidden images")
	}
	image.ID, image.Name, image.ProjectID, image.Visibility, image.Protected = s.ID, s.Name, s.Owner, s.Visibility, s.Protected
	image.ContainerFormat, image.DiskFormat, image.MinRAMMiB, image.MinDiskGiB = s.ContainerFormat, s.DiskFormat, s.MinRAM, s.MinDisk
	image.Tags, image.Properties = slices.Compact(slices.Sorted(slices.Values(s.Tags))), properties
	return err
}
