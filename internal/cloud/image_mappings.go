package cloud

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

// These properties of an image say which volumes its servers get.
const (
	// MappingsProperty has Nova's block device mappings, as JSON.
	MappingsProperty   = "block_device_mapping"
	MappingsV2Property = "bdm_v2"
	RootDeviceProperty = "root_device_name"
)

// MappingProperties lists them in both of Nova's spellings.
var MappingProperties = []string{
	MappingsProperty, MappingsV2Property, RootDeviceProperty,
	"img_" + MappingsProperty, "img_" + MappingsV2Property, "img_" + RootDeviceProperty,
}

// Mappings returns the JSON of the image's block device mappings, or "" if it has none.
func (i Image) Mappings() string {
	text := strings.TrimSpace(cmp.Or(i.Properties["img_"+MappingsProperty], i.Properties[MappingsProperty]))
	if text == "[]" {
		return ""
	}
	return text
}

// RequireFile refuses an image that only names snapshots of volumes.
func (i Image) RequireFile() error {
	if i.Base.SHA256 != "" {
		return nil
	}
	return fault.New(fault.Invalid,
		"Image %s has no disk of its own: it only names snapshots of volumes, from which a new server can boot.", i.ID)
}

// OnVolume returns what a server keeps of the image if its root disk is a volume: the demands, but no file.
func (i Image) OnVolume() Image {
	properties := maps.Clone(i.Properties)
	maps.DeleteFunc(properties, func(key, _ string) bool { return slices.Contains(MappingProperties, key) })
	return Image{MinRAMMiB: i.MinRAMMiB, Properties: properties}
}
