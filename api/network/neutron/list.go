package neutron

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
)

// Filter narrows a list by the values of one query parameter.
type Filter func(query *gorm.DB, values []string) (*gorm.DB, error)

// batchSize is how many rows a list reads and renders at a time.
const batchSize = 1000

var standardColumns = map[string]string{
	"id": "id", "name": "name", "description": "description", "project_id": "project_id", "tenant_id": "project_id",
}

var standardSortKeys = map[string]string{
	"created_at": "COALESCE(created_at, '')", "updated_at": "COALESCE(updated_at, '')", "revision_number": "revision",
}

var listParameters = []string{"fields", "limit", "marker", "sort_key", "sort_dir", "page_reverse"}

// search is a list's query, split by where each part is evaluated.
type search[View any] struct {
	inSQL []func(*gorm.DB) (*gorm.DB, error)
	// onRows has the filters by tags, and onViews those that only the rendered attributes can answer.
	onRows, onViews url.Values
	keep            func(*View) bool
}

func (h handlers[Row, View]) parseSearch(r *rest.Request) (search[View], error) {
	s := search[View]{onRows: url.Values{}, onViews: url.Values{}}
	if h.Sieve != nil {
		s.keep = h.Sieve(r)
	}
	for _, key := range slices.Sorted(maps.Keys(r.Query)) {
		values, filter := r.Query[key], h.Filters[key]
		switch column := cmp.Or(h.Columns[key], standardColumns[key]); {
		case slices.Contains(listParameters, key):
		case filter != nil:
		case column != "":
			filter = func(query *gorm.DB, values []string) (*gorm.DB, error) {
				return query.Where(column+" IN ?", values), nil
			}
		case h.Flags[key] != "":
			filter = flagFilter(key, h.Flags[key])
		case key == "changed_since":
			filter = func(query *gorm.DB, _ []string) (*gorm.DB, error) {
				since, err := r.QueryTime(key)
				return query.Where("updated_at >= ?", since.UTC()), err
			}
		case tagFilters[key] != nil:
			s.onRows[key] = strings.Split(strings.Join(values, ","), ",")
		case hasAttribute[View](key):
			s.onViews[key] = values
		case !h.SkipsUnknownFilters:
			return s, fault.New(fault.Invalid, "Invalid input for query parameters: there is no %s here.", key)
		}
		if filter != nil {
			s.inSQL = append(s.inSQL, func(query *gorm.DB) (*gorm.DB, error) { return filter(query, values) })
		}
	}
	return s, nil
}

func flagFilter(key, column string) Filter {
	return func(query *gorm.DB, values []string) (_ *gorm.DB, err error) {
		flags := make([]bool, len(values))
		for i, value := range values {
			if flags[i], err = strconv.ParseBool(value); err != nil {
				return nil, rest.Invalid(key, "it must be true or false")
			}
		}
		return query.Where("("+column+") IN ?", flags), nil
	}
}

// parsePage reads the paging and the sorting. A list with no limit is whole, as in Neutron.
func (h handlers[Row, View]) parsePage(r *rest.Request) (page db.Page, order db.Order, err error) {
	sortable := maps.Clone(standardColumns)
	maps.Copy(sortable, standardSortKeys)
	maps.Copy(sortable, h.Columns)
	for key, column := range h.Flags {
		sortable[key] = "(" + column + ")"
	}
	limit, limitErr := r.QueryCount("limit")
	reverse, reverseErr := r.QueryBool("page_reverse")
	sorting, err := r.Sorting(sortable, "asc")
	page = db.Page{
		Marker: r.Query.Get("marker"), Limit: int(min(limit, math.MaxInt32)), Sorting: append(sorting, h.Order...),
	}
	order = db.Order{By: "ordinal", Marker: "id", Descending: reverse}
	if h.Order != nil {
		order.By = "id"
	}
	for i := range page.Sorting {
		page.Sorting[i].Descending = page.Sorting[i].Descending != reverse
	}
	return page, order, cmp.Or(limitErr, reverseErr, err)
}

func (h handlers[Row, View]) list(r *rest.Request) (rest.Reply, error) {
	s, searchErr := h.parseSearch(r)
	page, order, err := h.parsePage(r)
	if err := cmp.Or(searchErr, err); err != nil {
		return rest.Reply{}, err
	}
	if h.BeforeList != nil {
		if err := h.BeforeList(r); err != nil {
			return rest.Reply{}, err
		}
	}
	if err := r.WaitAsHeavy(); err != nil {
		return rest.Reply{}, err
	}
	views, ids, err := h.find(r, s, page, order)
	if err != nil {
		return rest.Reply{}, err
	}
	if order.Descending {
		slices.Reverse(views)
		slices.Reverse(ids)
	}
	body := rest.Object{{Key: h.Name + "s", Value: List(views)}}
	if fields := fieldsOf(r); fields != nil {
		body[0].Value = rest.Map(views, func(view *View) attributes { return attributesOf(*view).only(fields) })
	}
	if page.Limit > 0 {
		body = append(body, rest.Field{Key: h.Name + "s_links", Value: h.links(r, ids, page, order.Descending)})
	}
	return rest.Reply{Status: http.StatusOK, Body: body}, nil
}

// find returns a page's views and their ids.
func (h handlers[Row, View]) find(
	r *rest.Request, s search[View], page db.Page, order db.Order,
) (views []View, ids []string, err error) {
	read, wanted := h.api.Read(r), page.Limit
	scope := h.visible(read, r.Caller).Session(&gorm.Session{})
	query := scope
	for _, filter := range s.inSQL {
		if query, err = filter(query); err != nil {
			return nil, nil, err
		}
	}
	// A row that is deleted meanwhile could not mark the next batch, so the rows are read in one statement.
	if len(s.onRows)+len(s.onViews) > 0 || s.keep != nil {
		page.Limit = 0
	}
	rows, err := db.Paged[Row](query, scope, page, order)
	if err != nil {
		return nil, nil, err
	}
	rows = slices.DeleteFunc(rows, func(row Row) bool { return !hasTags(standardOf(&row).Tags, s.onRows) })
	for batch := range slices.Chunk(rows, batchSize) {
		rendered, err := h.Views(r, read, batch)
		if err != nil {
			return nil, nil, err
		}
		for i, view := range rendered {
			if s.keep != nil && !s.keep(&view) {
				continue
			} else if len(s.onViews) == 0 || attributesOf(view).match(s.onViews) {
				views, ids = append(views, view), append(ids, standardOf(&batch[i]).ID)
			}
			if wanted > 0 && len(views) == wanted {
				return views, ids, nil
			}
		}
	}
	return views, ids, nil
}

func (h handlers[Row, View]) links(r *rest.Request, ids []string, page db.Page, reverse bool) []rest.Link {
	links := []rest.Link{}
	add := func(rel, marker string, reverse bool) {
		query := maps.Clone(r.Query)
		query.Set("marker", marker)
		query.Del("page_reverse")
		if reverse {
			query.Set("page_reverse", "True")
		}
		links = append(links, rest.Link{Rel: rel, Href: r.Origin + Prefix + h.Path() + "?" + query.Encode()})
	}
	full := len(ids) == page.Limit
	if len(ids) > 0 && (full || reverse) {
		add("next", ids[len(ids)-1], false)
	}
	if len(ids) > 0 && (full || !reverse) {
		add("previous", ids[0], true)
	}
	return links
}
