package db

import (
	"fmt"
	"slices"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/internal/fault"
)

// Page is a stretch of a list: at most Limit rows (0 for all), after the one that Marker names.
type Page struct {
	Marker string
	Limit  int
	// Sorting comes before the list's own order, which then only breaks ties.
	Sorting []SortKey
}

// SortKey is SQL that is never null, and never a caller's text.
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

// PagedBy is Paged with another way to read the rows.
func PagedBy[Row any](
	read func(*gorm.DB) ([]Row, error), query, scope *gorm.DB, page Page, order Order,
) ([]Row, error) {
	keys := append(slices.Clone(page.Sorting), SortKey{order.By, order.Descending})
	if page.Marker != "" {
		marked := scope.Model(new(Row)).Where(clause.Eq{Column: order.Marker, Value: page.Marker}).Session(&gorm.Session{})
		if found, err := Exists[Row](marked); err != nil {
			return nil, err
		} else if !found {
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

// partBytes is about how much of users' text one part of a list holds.
const partBytes = 2 << 20

// Scan reads a list whose rows may be large, or are judged outside SQL. It holds no more of them than a page or a part needs.
type Scan[Row any] struct {
	// Query and Scope start a query afresh, as for Paged.
	Query, Scope func() *gorm.DB
	Order        Order
	Marker       func(*Row) string
	// Keep, if set, picks the rows. Weight is the bytes of a row's texts.
	Keep   func(*Row) bool
	Weight func(*Row) int
}

// Part returns the start of a page. If more is true, the page goes on after the last of the rows.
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

// after is the condition that a row sorts after the marked one.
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

// Through makes a query read a table by an index. Left to itself, MariaDB uses only the first column of
// one that gives the order, and so walks every row before a page's marker.
func Through(query *gorm.DB, table, index string) *gorm.DB {
	if query.Name() == sqlite.DriverName {
		return query
	}
	return query.Clauses(clause.From{Tables: []clause.Table{{Name: table + " FORCE INDEX (" + index + ")", Raw: true}}})
}
