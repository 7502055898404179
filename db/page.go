package db

import (
	"fmt"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/internal/fault"
)

// Page is a stretch of a list: at most Limit rows (0 for all), after the one that Marker names.
type Page struct {
	Marker string
	Limit  int
}

// Order names the unique column that a list is sorted by, and the column that markers refer to.
type Order struct {
	By, Marker string
	Descending bool
}

// Paged returns one page of query. The marker is looked for among the rows of scope.
func Paged[Row any](query, scope *gorm.DB, page Page, order Order) ([]Row, error) {
	if page.Marker != "" {
		marked := scope.Model(new(Row)).Where(clause.Eq{Column: order.Marker, Value: page.Marker}).Session(&gorm.Session{})
		if found, err := Exists[Row](marked); err != nil {
			return nil, err
		} else if !found {
			return nil, fault.New(fault.Invalid, "marker [%s] not found", page.Marker)
		}
		after := ">"
		if order.Descending {
			after = "<"
		}
		query = query.Where(fmt.Sprintf("%s %s (?)", order.By, after), marked.Select(order.By).Limit(1))
	}
	if page.Limit > 0 {
		query = query.Limit(page.Limit)
	}
	return All[Row](query.Order(clause.OrderByColumn{Column: clause.Column{Name: order.By}, Desc: order.Descending}))
}
