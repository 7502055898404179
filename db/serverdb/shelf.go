package serverdb

import (
	"maps"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Shelf is what a shelved server has in place of a copy. It exists from the admission of the shelve, so its images
// may not be whole until the server is shelved.
type Shelf struct {
	ServerID string `gorm:"primaryKey"`
	// Zone is the zone that the server was in.
	Zone string
	// EphemeralImageID is "" if the server has no ephemeral disk.
	RootImageID, EphemeralImageID string
	Files                         wire.FirmwareFiles `gorm:"serializer:json"`
	ShelvedAt                     *time.Time
}

// TableName implements GORM's Tabler.
func (Shelf) TableName() string { return "shelves" }

// Images maps the name of each of the server's disks to its image.
func (s Shelf) Images() map[string]string {
	ids := map[string]string{vm.RootDisk: s.RootImageID, vm.EphemeralDisk: s.EphemeralImageID}
	maps.DeleteFunc(ids, func(_, id string) bool { return id == "" })
	return ids
}

// ShelfOf returns the zero Shelf for a server that has none.
func ShelfOf(query *gorm.DB, serverID string) (Shelf, error) {
	return db.One[Shelf](query.Where("server_id = ?", serverID), nil)
}

// RequireNotShelved refuses the deletion of an image that holds a shelved server's disk.
func RequireNotShelved(query *gorm.DB, imageID string) error {
	holding := query.Select("server_id").Where("root_image_id = ? OR ephemeral_image_id = ?", imageID, imageID)
	shelf, err := db.One[Shelf](holding, nil)
	if err != nil || shelf.ServerID == "" {
		return err
	}
	return fault.New(fault.Conflict,
		"Image %s holds a disk of the shelved instance %s. It is deleted when that is unshelved or deleted.",
		imageID, shelf.ServerID)
}
