package volumes

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// BootVolume returns the volume that a server boots from, or the zero Volume.
func BootVolume(query *gorm.DB, serverID string) (volumedb.Volume, error) {
	return db.One[volumedb.Volume](query.Where("server_id = ? AND disk = ?", serverID, vm.RootDisk), nil)
}

// fileKeys are the keys of a volume's image metadata that were no properties of the image.
var fileKeys = strings.Fields(`image_id image_name checksum container_format disk_format min_disk min_ram size
	signature_verified`)

// ImageOf describes the image that a volume's data came from, by its image metadata. It has no base.
func ImageOf(data volumedb.Stored) cloud.Image {
	image := cloud.Image{ID: data.ImageMetadata["image_id"], Properties: maps.Clone(data.ImageMetadata)}
	image.MinRAMMiB, _ = strconv.ParseInt(data.ImageMetadata["min_ram"], 10, 64) // Any other text asks for nothing.
	maps.DeleteFunc(image.Properties, func(key, _ string) bool { return slices.Contains(fileKeys, key) })
	return image
}
