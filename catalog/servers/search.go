package servers

import (
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
)

// Search is a filter that is evaluated entirely in SQL, so that only one page of rows is read.
type Search struct {
	// Text matches any part of the name, or the whole id.
	Text, Status, Host string
	db.Page
}

// Find returns servers, newest first.
func Find(read *gorm.DB, caller cloud.Caller, s Search) ([]serverdb.Server, error) {
	query := visible(omitLargeColumns(read), caller).
		Where("vm_state <> ?", cloud.Deleted).Where(&serverdb.Server{Host: s.Host})
	if !caller.Admin() && s.Host == "" {
		query = inProjectOrder(query)
	}
	if s.Text != "" {
		query = query.Where("INSTR(LOWER(name), LOWER(?)) > 0 OR id = ?", s.Text, s.Text)
	}
	if s.Status != "" {
		vm, tasks, overriding := cloud.StatesOf(s.Status)
		query = query.Where("task_state IN ? OR vm_state = ? AND task_state NOT IN ?", tasks, vm, overriding)
	}
	return db.Paged[serverdb.Server](query, visible(read, caller),
		s.Page, db.Order{By: "ordinal", Marker: "id", Descending: true})
}
