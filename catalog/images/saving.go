package images

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// An image of a server's disk is Saving from the admission of its operation until that activates it. Its file
// arrives in between, so no user sees an active image of an operation that may still fail.

// ErrDeleted ends an operation whose image has been deleted.
var ErrDeleted = fault.New(fault.Cancelled, "the image was deleted while it was being saved")

// BeginSaving adds a private image that an agent is to upload. The operation that saves it must be stored in the
// same transaction, with the image's id in its state, or the image counts as Abandoned.
func BeginSaving(tx *gorm.DB, image *catalogdb.Image) error {
	image.Status, image.Visibility, image.GrantKey = Saving, private, rand.Text()
	image.DiskFormat, image.ContainerFormat = cloud.Qcow2, "bare"
	if err := cmp.Or(validate(image), checkPropertyBytes(image, 0)); err != nil {
		return err
	}
	// The size is not known yet, but a project with no room at all is refused now.
	if err := quotas.AdmitImages(tx, image.ProjectID, 1, 1); err != nil {
		return err
	}
	return db.Insert(tx, image, fault.New(fault.Conflict, "An image with ID %s already exists.", image.ID))
}

// Saved finds the image that an operation is saving or has saved, or fails with ErrDeleted.
func Saved(query *gorm.DB, id string) (catalogdb.Image, error) {
	return db.One[catalogdb.Image](query.Where("id = ? AND status <> ? AND visibility <> ?", id, Queued, deleted),
		ErrDeleted)
}

// UploadSaved stores the file of an image that is being saved. A task that runs again replaces the earlier file.
func (c *Catalog) UploadSaved(
	ctx context.Context, image catalogdb.Image, format cloud.DiskFormat, content io.Reader, declared int64,
) error {
	if err := checkFormats(format, image.ContainerFormat); err != nil {
		return err
	}
	image.DiskFormat = format
	return c.upload(ctx, image, content, declared, func(tx *gorm.DB) (catalogdb.Image, error) {
		return db.One[catalogdb.Image](saving(tx).Where("id = ?", image.ID), errBadGrant)
	})
}

func saving(query *gorm.DB) *gorm.DB {
	return query.Model(&catalogdb.Image{}).Where("status = ? AND visibility <> ?", Saving, deleted)
}

// Activate makes an image usable once its file has arrived, and returns what a server stores of it. It fails with
// ErrDeleted.
func Activate(tx *gorm.DB, id string) (cloud.Image, error) {
	image, err := Saved(db.Locked(tx), id)
	if err != nil {
		return cloud.Image{}, err
	} else if image.SHA256 == "" {
		return cloud.Image{}, fmt.Errorf("image %s has no file", id)
	}
	image.Status = Active
	return image.Copy(), db.Update(tx, &image, "status")
}

// ActivateWithoutFile is Activate for an image that only names snapshots of volumes.
func ActivateWithoutFile(tx *gorm.DB, id string) error {
	image, err := Saved(db.Locked(tx), id)
	if err != nil {
		return err
	}
	image.Status = Active
	return db.Update(tx, &image, "status")
}

// Discard deletes images, even protected ones, for a role that cannot reach their files. The API's collector
// deletes those once no server uses them.
func Discard(tx *gorm.DB, ids ...string) error {
	if len(ids) == 0 {
		return nil
	}
	return errors.Join(
		tx.Model(&catalogdb.Image{}).Where("id IN ?", ids).
			Updates(&catalogdb.Image{Visibility: deleted, UpdatedAt: db.Now()}).Error,
		tx.Where("image_id IN ?", ids).Delete(&catalogdb.ImageMember{}).Error,
	)
}

// Abandoned lists the images that are being saved by no operation.
func Abandoned(query *gorm.DB) (ids []string, err error) {
	err = saving(query).
		Where("NOT EXISTS (SELECT 1 FROM operations WHERE state IN ? AND INSTR(data, images.id) > 0)",
			operationdb.Unfinished).
		Order("ordinal").Pluck("id", &ids).Error
	return ids, err
}

// DiscardAbandoned discards the images of operations that were ended without their undo.
func DiscardAbandoned(tx *gorm.DB) error {
	ids, err := Abandoned(tx)
	if err != nil {
		return err
	}
	return Discard(tx, ids...)
}

// Matching lists a project's active images that have all these properties, newest first and without their
// properties.
func Matching(query *gorm.DB, projectID string, properties map[string]string) (found []catalogdb.Image, err error) {
	query = query.Where("project_id = ? AND status = ? AND visibility NOT IN ?", projectID, Active, hidden)
	err = db.Each(query.Order("ordinal DESC"), func(image *catalogdb.Image) bool {
		for key, wanted := range properties {
			if value, has := image.Properties[key]; !has || value != wanted {
				return true
			}
		}
		image.Properties = nil
		found = append(found, *image)
		return true
	})
	return found, err
}
