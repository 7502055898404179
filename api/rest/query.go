package rest

import (
	"cmp"
	"maps"
	"net/url"
	"strconv"
	"time"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

const (
	// maxPageSize is Nova's default limit too.
	maxPageSize  = 1000
	maxURLLength = 1 << 16
)

// parseURL refuses a path or a query that a database could not be asked about.
func (r *Request) parseURL() (err error) {
	if r.Query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return fault.New(fault.Invalid, "The query string is malformed: %v.", err)
	}
	query, _ := url.QueryUnescape(r.URL.RawQuery)
	return cmp.Or(cloud.CheckText("the path", r.URL.Path, maxURLLength), cloud.CheckText("the query", query, maxURLLength))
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

// QueryCount reads a number that is not negative; 0 if it is absent.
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
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if value, err := time.Parse(layout, r.Query.Get(key)); err == nil {
			return value, nil
		}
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
func Seconds(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05Z") }

// Microseconds formats a time as Nova's other records show it: in UTC, with no zone.
func Microseconds(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000000") }
