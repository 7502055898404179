package images

import (
	"errors"
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db/serverdb"
)

// DropShelf deletes a server's shelf and its images, if it has one.
func DropShelf(tx *gorm.DB, serverID string) error {
	shelf, err := serverdb.ShelfOf(tx, serverID)
	if err != nil || shelf.ServerID == "" {
		return err
	}
	return errors.Join(tx.Delete(&shelf).Error, Discard(tx, slices.Collect(maps.Values(shelf.Images()))...))
}
