// Package servers reads servers and their history, as far as a caller may see them. Only a conductor
// changes them. Not for import by other programs.
package servers

import (
	"context"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

func visible(query *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return query
	}
	return query.Where("project_id = ?", caller.ProjectID)
}

// inProjectOrder makes a query for a page of one project's servers use the index servers_by_project.
func inProjectOrder(query *gorm.DB) *gorm.DB {
	return db.ForceIndex(query, "servers", "servers_by_project")
}

// Get finds a server. A deleted server, or another project's, is reported as not found.
func Get(query *gorm.DB, caller cloud.Caller, id string) (serverdb.Server, error) {
	return GetEvenDeleted(query.Where("vm_state <> ?", cloud.Deleted), caller, id)
}

// GetEvenDeleted is like Get, but also finds a deleted server, so that its history can be read.
func GetEvenDeleted(query *gorm.DB, caller cloud.Caller, id string) (serverdb.Server, error) {
	return db.One[serverdb.Server](visible(query, caller).Where("id = ?", id), notFound(id))
}

func notFound(id string) error {
	return fault.New(fault.NotFound, "Instance %s could not be found.", id)
}

// GetWithHost is like Get, but also returns the zone and the state of the server's host. It uses a single
// statement, because clients poll it.
func GetWithHost(query *gorm.DB, caller cloud.Caller, id string) (serverdb.Server, hostdb.Host, error) {
	type placed struct {
		serverdb.Server
		HostName, Zone              string
		Disabled, ForcedDown, Alive bool
	}
	query = query.Table("servers").Joins("LEFT JOIN hosts ON hosts.name = servers.host").
		Select("servers.*, hosts.name AS host_name, zone, disabled, forced_down, alive_until > " +
			db.Clock(query) + " AS alive")
	row, err := db.One[placed](visible(query, caller).Where("servers.id = ? AND vm_state <> ?", id, cloud.Deleted),
		notFound(id))
	return row.Server, hostdb.Host{
		Name: row.HostName, Zone: row.Zone, Disabled: row.Disabled, ForcedDown: row.ForcedDown, Alive: row.Alive,
	}, err
}

// Period is a range of time. A zero Since or Before leaves that end open.
type Period struct{ Since, Before time.Time }

func (p Period) bound(query *gorm.DB, column string) *gorm.DB {
	if !p.Since.IsZero() {
		query = query.Where(column+" >= ?", p.Since.UTC())
	}
	if !p.Before.IsZero() {
		query = query.Where(column+" <= ?", p.Before.UTC())
	}
	return query
}

// Filter narrows a list of servers. Its zero fields match all that are not deleted.
type Filter struct {
	ID, ProjectID, UserID, Host string
	// Deleted selects only deleted servers. As in Nova, setting Changed includes them along with the others.
	Deleted bool
	Changed Period
	// Tests are filters that run in Go rather than in SQL. A server must pass them all.
	Tests []func(*serverdb.Server) bool
}

// List returns the first part of a page of servers, newest first unless the page has its own sorting. If more
// is true, the page continues after the last server returned. The servers share decoded JSON, so the caller
// must not change them.
func List(
	ctx context.Context, database *db.DB, caller cloud.Caller, f Filter, page db.Page,
) (_ []serverdb.Server, more bool, _ error) {
	scope := func() *gorm.DB { return visible(database.Read(ctx), caller) }
	scan := db.Scan[serverdb.Server]{
		Query:  func() *gorm.DB { return f.narrow(scope()) },
		Scope:  scope,
		Order:  db.Order{By: "ordinal", Marker: "id", Descending: true},
		Marker: func(s *serverdb.Server) string { return s.ID },
		Weight: func(s *serverdb.Server) int {
			return cloud.SizeOfPairs(s.Metadata) + len(s.UserData) + len(s.PublicKey)
		},
	}
	if len(f.Tests) > 0 {
		scan.Keep = func(s *serverdb.Server) bool {
			return !slices.ContainsFunc(f.Tests, func(holds func(*serverdb.Server) bool) bool { return !holds(s) })
		}
	}
	return scan.Part(page)
}

func (f Filter) narrow(query *gorm.DB) *gorm.DB {
	query = query.Where(&serverdb.Server{ID: f.ID, ProjectID: f.ProjectID, UserID: f.UserID, Host: f.Host})
	if f.ProjectID != "" && f.ID+f.Host == "" {
		query = inProjectOrder(query)
	}
	if f.Deleted {
		query = query.Where("vm_state = ?", cloud.Deleted)
	} else if f.Changed == (Period{}) {
		query = query.Where("vm_state <> ?", cloud.Deleted)
	}
	return f.Changed.bound(query, "updated_at")
}

// omitLargeColumns leaves out the columns that an owner can make large.
func omitLargeColumns(query *gorm.DB) *gorm.DB {
	return query.Omit("metadata", "user_data", "public_key", "tags")
}

// IDsOnHost lists the ids of a host's servers.
func IDsOnHost(query *gorm.DB, host string) (ids []string, err error) {
	err = query.Model(&serverdb.Server{}).Where("host = ? AND vm_state <> ?", host, cloud.Deleted).
		Order("ordinal DESC").Pluck("id", &ids).Error
	return ids, err
}

// ExistingDuring lists the servers that were built and that existed at some time in a period, sorted by
// project. If projectID is "", it lists every project's.
func ExistingDuring(query *gorm.DB, projectID string, period Period, page db.Page) ([]serverdb.Server, error) {
	page.Sorting = []db.SortKey{{SQL: "project_id"}}
	ofProject := &serverdb.Server{ProjectID: projectID}
	existing := omitLargeColumns(query).Where(ofProject).
		Where("launched_at IS NOT NULL AND created_at <= ? AND (terminated_at IS NULL OR terminated_at >= ?)",
			period.Before.UTC(), period.Since.UTC())
	return db.Paged[serverdb.Server](existing, query.Where(ofProject), page, db.Order{By: "ordinal", Marker: "id"})
}
