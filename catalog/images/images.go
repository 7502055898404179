// Package images is the catalogue of images and the store of their files. Not for import by other programs.
package images

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// An image is queued until its file has arrived whole and has been checked. One that is made of a server's
// disk is saving instead.
const (
	Queued      = "queued"
	Saving      = "saving"
	Active      = "active"
	Deactivated = "deactivated"
)

const (
	public        = "public"
	community     = "community"
	shared        = "shared"
	private       = "private"
	maxProperties = 128
	// maxPropertyBytes limits the size of all of an image's properties together, encoded as JSON.
	maxPropertyBytes = 128 << 10
	maxValue         = 65535
)

var visibilities = []string{public, community, shared, private}

// Catalog holds images.
type Catalog struct {
	db      *db.DB
	dir     string
	sizeCap int64
	uploads pendingUploads
}

// Open returns a catalogue that keeps files of at most sizeCap bytes in dir.
func Open(database *db.DB, dir string, sizeCap int64) (*Catalog, error) {
	return &Catalog{
		db: database, dir: dir, sizeCap: sizeCap, uploads: pendingUploads{bytes: map[string]int64{}},
	}, os.MkdirAll(dir, 0o700)
}

func (c *Catalog) path(image catalogdb.Image) string { return filepath.Join(c.dir, image.ID) }

func notFound(id string) error { return fault.New(fault.NotFound, "No image found with ID %s.", id) }

// hidden lists the visibilities of images that are only there for agents.
var hidden = []string{glanceCopy, deleted}

func visible(query *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return query.Where("visibility NOT IN ?", hidden)
	}
	return query.Where("visibility NOT IN ?", hidden).
		Where("project_id = ? OR visibility IN ? OR visibility = ? AND id IN (SELECT image_id FROM image_members WHERE project_id = ?)",
			caller.ProjectID, []string{public, community}, shared, caller.ProjectID)
}

// Get finds an image that the caller may use.
func Get(query *gorm.DB, caller cloud.Caller, id string) (catalogdb.Image, error) {
	return db.One[catalogdb.Image](visible(query, caller).Where("id = ?", id), notFound(id))
}

// owned finds an image that the caller may change.
func owned(query *gorm.DB, caller cloud.Caller, id string) (catalogdb.Image, error) {
	image, err := Get(query, caller, id)
	if err == nil && !caller.CanSee(image.ProjectID) {
		err = fault.New(fault.Forbidden, "Image %s belongs to another project.", id)
	}
	return image, err
}

// Create adds a queued image.
func (c *Catalog) Create(ctx context.Context, caller cloud.Caller, image *catalogdb.Image) error {
	image.ID = cmp.Or(image.ID, uuid.NewString())
	image.ProjectID = cmp.Or(image.ProjectID, caller.ProjectID)
	image.Visibility = cmp.Or(image.Visibility, shared)
	image.ContainerFormat = cmp.Or(image.ContainerFormat, "bare")
	image.Status, image.GrantKey = Queued, rand.Text()
	if err := cmp.Or(validate(image), checkPropertyBytes(image, 0)); err != nil {
		return err
	}
	if !caller.Admin() && (image.Visibility == public || image.ProjectID != caller.ProjectID) {
		return errNeedsAdmin
	}
	return c.db.Tx(ctx, func(tx *gorm.DB) error {
		if err := quotas.AdmitImages(tx, image.ProjectID, 1, 0); err != nil {
			return err
		}
		return db.Insert(tx, image,
			fault.New(fault.Conflict, "An image with ID %s already exists, or was deleted and is still kept for its servers.",
				image.ID))
	})
}

var errNeedsAdmin = fault.New(fault.Forbidden,
	"Only an administrator may make an image public or give it to another project.")

// Update applies change to an image. Servers that were built from it keep what they had.
func (c *Catalog) Update(
	ctx context.Context, caller cloud.Caller, id string, change func(*catalogdb.Image) error,
) (image catalogdb.Image, err error) {
	err = c.db.Tx(ctx, func(tx *gorm.DB) error {
		image, err = owned(db.Locked(tx), caller, id)
		if err != nil {
			return err
		}
		was := image
		if err := change(&image); err != nil {
			return err
		}
		switch {
		case image.ID != was.ID,
			was.Status != Queued && (image.DiskFormat != was.DiskFormat || image.ContainerFormat != was.ContainerFormat):
			return fault.New(fault.Forbidden, "An image's id never changes, and nor do its formats once it has its file.")
		case !caller.Admin() &&
			(image.Visibility == public && was.Visibility != public || image.ProjectID != was.ProjectID):
			return errNeedsAdmin
		}
		if err := cmp.Or(validate(&image), checkPropertyBytes(&image, propertyBytes(&was))); err != nil {
			return err
		}
		if image.ProjectID != was.ProjectID {
			if err := quotas.AdmitImages(tx, image.ProjectID, 1, image.Size); err != nil {
				return err
			}
		}
		return db.Update(tx, &image, "name", "project_id", "visibility", "protected", "container_format", "disk_format",
			"min_ram_mib", "min_disk_gib", "properties", "tags")
	})
	return image, err
}

func checkFormats(disk cloud.DiskFormat, container string) error {
	switch {
	case disk != cloud.Raw && disk != cloud.Qcow2 && disk != cloud.AMI:
		return fault.New(fault.Invalid,
			"disk_format is %q, but must be qcow2 or raw; qemu-img convert makes those of other formats", disk)
	case container != "bare" && container != string(cloud.AMI):
		return fault.New(fault.Invalid, "container_format is %q, but must be bare", container)
	}
	return nil
}

func propertyBytes(image *catalogdb.Image) int {
	encoded, _ := json.Marshal(image.Properties) // strings always encode
	return len(encoded)
}

// checkPropertyBytes enforces maxPropertyBytes. had is the size before the change. An earlier release
// accepted larger properties, and such an image may still be changed as long as they do not grow.
func checkPropertyBytes(image *catalogdb.Image, had int) error {
	if size := propertyBytes(image); size > max(maxPropertyBytes, had) {
		return fault.New(fault.TooLarge, "The image's properties would take %d bytes in all; the limit is %d KiB.",
			size, maxPropertyBytes>>10)
	}
	return nil
}

func validate(image *catalogdb.Image) error {
	id, err := uuid.Parse(image.ID)
	switch {
	case err != nil || id.String() != image.ID:
		return fault.New(fault.Invalid, "id must be a UUID in lower case")
	case !slices.Contains(visibilities, image.Visibility):
		return fault.New(fault.Invalid, "visibility is %q, but must be public, community, shared or private",
			image.Visibility)
	case min(image.MinRAMMiB, image.MinDiskGiB) < 0 || max(image.MinRAMMiB, image.MinDiskGiB) > math.MaxInt32:
		return fault.New(fault.Invalid, "min_ram and min_disk must be between 0 and %d", math.MaxInt32)
	case max(len(image.Properties), len(image.Tags)) > maxProperties:
		return fault.New(fault.TooLarge, "An image may have at most %d properties and as many tags.", maxProperties)
	}
	timeout, set := image.Properties[cloud.ShutdownTimeoutProperty]
	if set && image.Copy().ShutdownTimeout(-1) < 0 {
		return fault.New(fault.Invalid, "%s is %q, but must be a whole number of seconds",
			cloud.ShutdownTimeoutProperty, timeout)
	}
	err = cmp.Or(checkFormats(image.DiskFormat, image.ContainerFormat), checkPropertyNames(image.Properties),
		cloud.CheckText("name", image.Name, cloud.MaxNameLength), cloud.CheckText("owner", image.ProjectID, 64))
	for key, value := range image.Properties {
		err = cmp.Or(err, cloud.CheckName("a property's name", key), cloud.CheckText(key, value, maxValue))
	}
	for _, tag := range image.Tags {
		err = cmp.Or(err, cloud.CheckName("a tag", tag))
	}
	return err
}

// Delete removes an image from the catalogue. Its file is kept, hidden, for as long as a server uses it.
func (c *Catalog) Delete(ctx context.Context, caller cloud.Caller, id string) error {
	err := c.db.Tx(ctx, func(tx *gorm.DB) error {
		image, err := owned(db.Locked(tx), caller, id)
		if err != nil {
			return err
		}
		if err := serverdb.RequireNotShelved(tx, id); err != nil {
			return err
		}
		if image.Protected {
			return fault.New(fault.Forbidden, "Image %s is protected and cannot be deleted.", id)
		}
		return Discard(tx, id)
	})
	if err != nil {
		return err
	}
	return c.dropUnneeded(ctx, "visibility = ? AND id = ?", deleted, id)
}
