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
func PagedBy[Row any](read func(*gorm.DB) ([]Row, error), query, scope *gorm.DB, page Page, order Order) ([]Row, error) {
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
	return gorm.Expr(fmt.Sprintf("(%s %s (?) OR %[1]s = (?) AND ?)", key.SQL, later), value, value, after(marked, keys[1:]))
}

// Through makes a query read a table by an index. Left to itself, MariaDB uses only the first column of
// one that gives the order, and so walks every row before a page's marker.
func Through(query *gorm.DB, table, index string) *gorm.DB {
	if query.Name() == sqlite.DriverName {
		return query
	}
	return query.Clauses(clause.From{Tables: []clause.Table{{Name: table + " FORCE INDEX (" + index + ")", Raw: true}}})
}
