package compute

import (
	"encoding/json"
	"net/http"
	"net/url"
	"reflect"
	"time"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db"
)

// optional is a key that is there or not, which is not the same as null. Tag it omitzero.
type optional[T any] struct {
	value   T
	present bool
}

func when[T any](present bool, value T) optional[T] { return optional[T]{value, present} }

func (o optional[T]) pointer() *T {
	if !o.present {
		return nil
	}
	return &o.value
}

func (optional[T]) Wrapped() reflect.Type { return reflect.TypeFor[T]() }

func (o optional[T]) IsZero() bool { return !o.present }

func (o optional[T]) MarshalJSON() ([]byte, error) { return json.Marshal(o.value) }

func (o *optional[T]) UnmarshalJSON(data []byte) error {
	o.present = true
	return json.Unmarshal(data, &o.value)
}

// null is the value of a key that Nova has and Ferry never fills.
var null *string

// nullable shows the empty string as null.
func nullable[T ~string](text T) *T {
	if text == "" {
		return nil
	}
	return &text
}

func nullableTime(t *time.Time) *string {
	if t == nil {
		return nil
	}
	return new(rest.Microseconds(*t))
}

// object shows a nil map as {}.
func object(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}

// list shows a nil slice as [].
func list[T any](items []T) []T { return append([]T{}, items...) }

func (r *request) bookmark(collection, id string) rest.Link {
	return rest.Link{Rel: "bookmark", Href: r.Origin + prefix + "/" + collection + "/" + url.PathEscape(id)}
}

func (r *request) links(collection, id string) []rest.Link {
	return []rest.Link{{Rel: "self", Href: r.Origin + prefix + root + "/" + collection + "/" + url.PathEscape(id)}, r.bookmark(collection, id)}
}

// nextPage is the link that follows a full page, or "".
func nextPage[Row any](r *request, page db.Page, rows []Row, marker func(*Row) string) string {
	if len(rows) == 0 || len(rows) != page.Limit {
		return ""
	}
	return r.linkAfter(marker(&rows[len(rows)-1]))
}

func (r *request) linkAfter(marker string) string {
	return r.Origin + r.URL.EscapedPath() + "?" + r.QueryAfter(marker)
}

// listed is a page of a list, with a link to the next if it is full.
func listed[View any](key string, items []View, next string) rest.Reply {
	return listedWith(key, key+"_links", items, next)
}

func listedWith[View any](key, linksKey string, items []View, next string) rest.Reply {
	body := rest.Object{{Key: key, Value: items}}
	if next != "" {
		body = append(body, rest.Field{Key: linksKey, Value: []rest.Link{{Rel: "next", Href: next}}})
	}
	return rest.Reply{Status: http.StatusOK, Body: body}
}

// linkToNext is the After of a list in parts.
func (r *request) linkToNext(key string) func(last string) rest.Object {
	return func(last string) rest.Object {
		if last == "" {
			return nil
		}
		return rest.Object{{Key: key, Value: []rest.Link{{Rel: "next", Href: r.linkAfter(last)}}}}
	}
}

// pageFrom reads limit and marker. Below the version from which a list has pages it is whole, unless either is given.
func (r *request) pageFrom(version int) (db.Page, error) {
	if r.version < version && !r.Query.Has("limit") && !r.Query.Has("marker") {
		return db.Page{}, nil
	}
	return r.Page()
}
