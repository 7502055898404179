package db

import (
	"fmt"
	"slices"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/internal/fault"
)

// Page selects part of a list: at most Limit rows (0 for all), starting after the row that Marker names.
type Page struct {
	Marker string
	Limit  int
	// Sorting comes before the list's own order, which then only breaks ties.
	Sorting []SortKey
}

// SortKey is an expression to sort by. Its SQL must never evaluate to NULL, and must never contain a caller's
// text, because it is not escaped.
type SortKey struct {
	SQL        string
	Descending bool
}

// Order names the unique column that a list is sorted by, and the column that markers refer to.
type Order struct {
	By, Marker string
	Descending bool
}

// Paged returns one page of query. The marker is looked for among the rows of scope.
func Paged[Row any](query, scope *gorm.DB, page Page, order Order) ([]Row, error) {
	return PagedBy(All[Row], query, scope, page, order)
}

// PagedBy is like Paged, but reads the rows with the given function.
func PagedBy[Row any](
	read func(*gorm.DB) ([]Row, error), query, scope *gorm.DB, page Page, order Order,
) ([]Row, error) {
	keys := append(slices.Clone(page.Sorting), SortKey{order.By, order.Descending})
	if page.Marker != "" {
		marked := scope.Model(new(Row)).Where(clause.Eq{Column: order.Marker, Value: page.Marker}).Session(&gorm.Session{})
		found, err := Exists[Row](marked)
		if err != nil {
			return nil, err
		}
		if !found {
			return nil, fault.New(fault.Invalid, "marker [%s] not found", page.Marker)
		}
		query = query.Where(after(marked, keys))
	}
	if page.Limit > 0 {
		query = query.Limit(page.Limit)
	}
	for _, key := range keys {
		query = query.Order(clause.OrderByColumn{Column: clause.Column{Name: key.SQL, Raw: true}, Desc: key.Descending})
	}
	return read(query)
}

// partBytes is roughly how many bytes of users' text one call of Scan.Part returns.
const partBytes = 2 << 20

// Scan reads a list whose rows may be large, or must be filtered in Go. It returns a page in parts, so that
// few rows are in memory at once.
type Scan[Row any] struct {
	// Query and Scope return a new query on each call. They mean the same as Paged's arguments.
	Query, Scope func() *gorm.DB
	Order        Order
	Marker       func(*Row) string
	// Keep, if set, filters the rows. Weight returns the size of a row's text in bytes.
	Keep   func(*Row) bool
	Weight func(*Row) int
}

// Part returns the first part of a page. If more is true, the page continues after the last row returned.
func (s Scan[Row]) Part(page Page) (rows []Row, more bool, err error) {
	const batchSize = 1000
	wanted, bytes := page.Limit, 0
	if s.Keep != nil {
		page.Limit = batchSize
	}
	for {
		read, done := 0, false
		_, err := PagedBy(func(query *gorm.DB) ([]Row, error) {
			return nil, Each(query, func(row *Row) bool {
				read, page.Marker = read+1, s.Marker(row)
				if s.Keep == nil || s.Keep(row) {
					rows, bytes = append(rows, *row), bytes+s.Weight(row)
					done = len(rows) == wanted || bytes > partBytes
				}
				return !done
			})
		}, s.Query(), s.Scope(), page, s.Order)
		if err != nil || done || s.Keep == nil || read < batchSize {
			return rows, done && len(rows) != wanted, err
		}
	}
}

// after returns the condition that a row sorts after the marked one.
func after(marked *gorm.DB, keys []SortKey) clause.Expr {
	key, later := keys[0], ">"
	if key.Descending {
		later = "<"
	}
	value := marked.Select(key.SQL).Limit(1).Session(&gorm.Session{})
	if len(keys) == 1 {
		return gorm.Expr(fmt.Sprintf("%s %s (?)", key.SQL, later), value)
	}
	return gorm.Expr(fmt.Sprintf("(%s %s (?) OR %[1]s = (?) AND ?)", key.SQL, later),
		value, value, after(marked, keys[1:]))
}

// ForceIndex forces a query to use an index. Left to itself, MariaDB uses only the first column of the index
// that gives the order, and so scans every row before a page's marker.
func ForceIndex(query *gorm.DB, table, index string) *gorm.DB {
	if query.Name() == sqlite.DriverName {
		return query
	}
	return query.Clauses(clause.From{Tables: []clause.Table{{Name: table + " FORCE INDEX (" + index + ")", Raw: true}}})
}
