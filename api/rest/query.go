package rest

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

const (
	// maxPageSize matches Nova's default limit.
	maxPageSize  = 1000
	maxURLLength = 1 << 16
)

// parseURL parses the query. It refuses a path or a query that is too long, or is not text that the database
// accepts.
func (r *Request) parseURL() (err error) {
	r.Query, err = url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fault.New(fault.Invalid, "The query string is malformed: %v.", err)
	}
	query, _ := url.QueryUnescape(r.URL.RawQuery)
	return cmp.Or(cloud.CheckText("the path", r.URL.Path, maxURLLength),
		cloud.CheckText("the query", query, maxURLLength))
}

// QueryBool reads a flag. One that is given with no value is true.
func (r *Request) QueryBool(key string) (bool, error) {
	if !r.Query.Has(key) {
		return false, nil
	}
	value, err := parseBool(cmp.Or(r.Query.Get(key), "true"))
	if err != nil {
		return false, Invalid(key, "it must be true or false")
	}
	return value, nil
}

// QueryCount reads a whole number that is not negative. It returns 0 if the key is absent.
func (r *Request) QueryCount(key string) (int64, error) {
	value, err := strconv.ParseInt(cmp.Or(r.Query.Get(key), "0"), 10, 64)
	if err != nil || value < 0 {
		return 0, Invalid(key, "it must be a whole number that is not negative")
	}
	return value, nil
}

// QueryTime reads a time in ISO 8601, which is UTC if it names no zone.
func (r *Request) QueryTime(key string) (time.Time, error) {
	if !r.Query.Has(key) {
		return time.Time{}, nil
	}
	if value, valid := cloud.ParseTime(r.Query.Get(key)); valid {
		return value, nil
	}
	return time.Time{}, Invalid(key, "it must be a time such as 2026-01-02T03:04:05Z")
}

// Page reads limit and marker.
func (r *Request) Page() (db.Page, error) {
	limit, err := r.QueryCount("limit")
	return db.Page{Marker: r.Query.Get("marker"), Limit: int(min(cmp.Or(limit, maxPageSize), maxPageSize))}, err
}

// QueryAfter is the request's query for the page that follows marker.
func (r *Request) QueryAfter(marker string) string {
	query := maps.Clone(r.Query)
	query.Set("marker", marker)
	return query.Encode()
}

// Seconds formats a time as servers and images show it.
func Seconds(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Microseconds formats a time as Nova's other records show it: in UTC, with no zone.
func Microseconds(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000000") }

// OnlyQuery refuses a query with a key that is not among those given.
func (r *Request) OnlyQuery(keys ...string) error {
	for _, key := range slices.Sorted(maps.Keys(r.Query)) {
		if !slices.Contains(keys, key) {
			return fault.New(fault.Invalid, "Invalid input for query parameters: there is no %s here.", key)
		}
	}
	return nil
}

// Sorting reads sort_key and sort_dir. columns maps each allowed key to its SQL, or to "" if its value is the
// same in every row. The key "" is the default order. A key with no direction of its own takes the first
// sort_dir, or fallback if there is none.
func (r *Request) Sorting(columns map[string]string, fallback string) (sorting []db.SortKey, err error) {
	keys, directions := r.Query["sort_key"], r.Query["sort_dir"]
	if len(directions) > max(len(keys), 1) {
		return nil, Invalid("sort_dir", "there are more directions than keys")
	}
	for _, direction := range directions {
		if !strings.EqualFold(direction, "asc") && !strings.EqualFold(direction, "desc") {
			return nil, Invalid("sort_dir", "it must be asc or desc")
		}
	}
	if len(keys) == 0 && len(directions) > 0 {
		keys = []string{""}
	}
	for i, key := range keys {
		column, known := columns[key]
		if !known {
			return nil, Invalid("sort_key",
				"it must be one of "+strings.TrimSpace(strings.Join(slices.Sorted(maps.Keys(columns)), " ")))
		}
		direction := cmp.Or(r.Query.Get("sort_dir"), fallback)
		if i < len(directions) {
			direction = directions[i]
		}
		if column != "" && !slices.ContainsFunc(sorting, func(k db.SortKey) bool { return k.SQL == column }) {
			sorting = append(sorting, db.SortKey{SQL: column, Descending: strings.EqualFold(direction, "desc")})
		}
	}
	return sorting, nil
}
