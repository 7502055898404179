package cloud

import (
	"fmt"
	"regexp"
)

// ferrysImage matches the names that Ferry gives to images and snapshots in Ceph. It touches no others.
var ferrysImage = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*/ferry-` +
	`(?:volume-([0-9a-f-]{36})\.[0-9]+|image-[0-9a-f]{64}\.[0-9a-z]+)(?:@ferry-[0-9a-z.-]+)?$`)

// RBDImage names a new image for a volume. generation is the volume's, in the operation that makes the image, so no
// name is used twice.
func RBDImage(pool, volumeID string, generation int64) string {
	return fmt.Sprintf("%s/ferry-volume-%s.%d", pool, volumeID, generation)
}

// RBDSnapshot names a snapshot of an image.
func RBDSnapshot(image, snapshotID string) string { return image + "@ferry-" + snapshotID }

// ParseRBDImage reports whether Ferry gave an image or a snapshot its name. volumeID is "" for an imported image.
func ParseRBDImage(name string) (volumeID string, ok bool) {
	parts := ferrysImage.FindStringSubmatch(name)
	if parts == nil {
		return "", false
	}
	return parts[1], true
}
