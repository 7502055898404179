package images

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// SetActive deactivates an image or reactivates it. Nothing new is made from a deactivated image, and only
// administrators download it. Hosts still fetch it for the servers that were built from it.
func (c *Catalog) SetActive(ctx context.Context, caller cloud.Caller, id string, active bool) error {
	return c.db.Tx(ctx, func(tx *gorm.DB) error {
		image, err := owned(db.Locked(tx), caller, id)
		if err != nil {
			return err
		} else if !HasFile(&image) {
			return fault.New(fault.Forbidden, "Image %s is %s, and has no file yet.", id, image.Status)
		} else if err := serverdb.RequireNotShelved(tx, id); err != nil {
			return err
		}
		image.Status = Deactivated
		if active {
			image.Status = Active
		}
		return db.Update(tx, &image, "status")
	})
}

// HasFile reports whether an image's file has arrived whole.
func HasFile(image *catalogdb.Image) bool {
	return image.Status == Active || image.Status == Deactivated
}
