// Package backups reads the records of backups and of their schedules. Not for import by other programs.
package backups

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

func visible(query *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return query
	}
	return query.Where("project_id = ?", caller.ProjectID)
}

// Get finds a backup by its id.
func Get(query *gorm.DB, caller cloud.Caller, id string) (backupdb.Backup, error) {
	return db.One[backupdb.Backup](visible(query, caller).Where("id = ?", id),
		fault.New(fault.NotFound, "Backup %.255s could not be found.", id))
}

// Filter narrows a list of backups. Its zero fields match all.
type Filter struct {
	// Name and Server each match a name or an id.
	Name, Server string
	// Like holds the values that other columns must have.
	Like backupdb.Backup
	db.Page
}

// List lists backups, newest first.
func List(read *gorm.DB, caller cloud.Caller, f Filter) ([]backupdb.Backup, error) {
	query := visible(read, caller).Where(&f.Like)
	if f.Name != "" {
		query = query.Where("? IN (id, name)", f.Name)
	}
	if f.Server != "" {
		query = query.Where("? IN (server_id, server_name)", f.Server)
	}
	// Imported backups are recorded in no particular order.
	f.Sorting = []db.SortKey{{SQL: "created_at", Descending: true}}
	return db.Paged[backupdb.Backup](query, visible(read, caller), f.Page,
		db.Order{By: "ordinal", Marker: "id", Descending: true})
}
