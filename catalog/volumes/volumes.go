// Package volumes reads volumes, their snapshots and their types as far as a caller may see them, and makes the
// changes to them that need no workflow. Not for import by other programs.
package volumes

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

func visible(query *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return query
	}
	return query.Where("project_id = ?", caller.ProjectID)
}

// Get finds a volume. Another project's is reported as not found.
func Get(query *gorm.DB, caller cloud.Caller, id string) (volumedb.Volume, error) {
	return db.One[volumedb.Volume](visible(query, caller).Where("id = ?", id),
		fault.New(fault.NotFound, "Volume %s could not be found.", id))
}

// GetSnapshot finds a snapshot of a volume. Another project's is reported as not found.
func GetSnapshot(query *gorm.DB, caller cloud.Caller, id string) (volumedb.Snapshot, error) {
	return db.One[volumedb.Snapshot](visible(query, caller).Where("id = ?", id),
		fault.New(fault.NotFound, "Snapshot %s could not be found.", id))
}
