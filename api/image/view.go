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

// writableFields holds the keys that a client may set. A key that is neither here nor in readOnlyFields is an
// image property.
type writableFields struct {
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

type readOnlyFields struct {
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

// view is an image as Glance shows it, with its properties as top-level keys.
type view struct {
	writableFields
	readOnlyFields
	properties map[string]string
}

func viewOf(i *catalogdb.Image) view {
	self := "/v2/images/" + i.ID
	v := view{
		writableFields{
			ID: i.ID, Name: i.Name, Owner: i.ProjectID, Visibility: i.Visibility, Protected: i.Protected,
			ContainerFormat: i.ContainerFormat, DiskFormat: i.DiskFormat, MinRAM: i.MinRAMMiB, MinDisk: i.MinDiskGiB,
			Tags: append([]string{}, i.Tags...),
		},
		readOnlyFields{
			Status: i.Status, CreatedAt: rest.Seconds(i.CreatedAt), UpdatedAt: rest.Seconds(i.UpdatedAt),
			Self: self, File: self + "/file", Schema: "/v2/schemas/image",
		},
		i.Properties,
	}
	if images.HasFile(i) {
		v.Size, v.VirtualSize = &i.Size, &i.VirtualSize
	}
	if images.HasFile(i) && i.SHA256 != "" { // An image that only names snapshots of volumes has no digest.
		v.Checksum, v.HashAlgo, v.HashValue = &i.MD5, new("sha256"), &i.SHA256
	}
	return v
}

func (v view) MarshalJSON() ([]byte, error) {
	return json.Marshal(keysOf(v.properties, v.writableFields, v.readOnlyFields))
}

// keysOf encodes each value as a JSON object and merges their keys. It ignores errors, because these values
// always encode.
func keysOf(objects ...any) map[string]json.RawMessage {
	keys := map[string]json.RawMessage{}
	for _, object := range objects {
		encoded, _ := json.Marshal(object)
		if string(encoded) != "null" {
			_ = json.Unmarshal(encoded, &keys)
		}
	}
	return keys
}

var writableKeys, readOnlyKeys = keysOf(writableFields{}), keysOf(readOnlyFields{})

func decodeImage(r *rest.Request) (catalogdb.Image, error) {
	given, err := rest.Decode[map[string]json.RawMessage](r)
	if err != nil {
		return catalogdb.Image{}, err
	}
	var image catalogdb.Image
	err = apply(given, &image)
	return image, err
}

// apply sets every field of an image that a client may set. A field that is not given becomes empty.
func apply(given map[string]json.RawMessage, image *catalogdb.Image) (err error) {
	own, properties := maps.Clone(writableKeys), map[string]string{}
	for key, value := range given {
		switch {
		case readOnlyKeys[key] != nil:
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
	s, err := rest.Parse[writableFields]("", encoded)
	if err == nil && s.Hidden {
		err = rest.Invalid("os_hidden", "Ferry has no hidden images")
	}
	image.ID, image.Name, image.ProjectID = s.ID, s.Name, s.Owner
	image.Visibility, image.Protected = s.Visibility, s.Protected
	image.ContainerFormat, image.DiskFormat = s.ContainerFormat, s.DiskFormat
	image.MinRAMMiB, image.MinDiskGiB = s.MinRAM, s.MinDisk
	image.Tags, image.Properties = slices.Compact(slices.Sorted(slices.Values(s.Tags))), properties
	return err
}
