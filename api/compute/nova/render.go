package nova

import (
	"encoding/json"
	"net/http"
	"net/url"
	"reflect"
	"time"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db"
)

// Optional is a JSON key that may be absent, which is not the same as null. Tag its field omitzero.
type Optional[T any] struct {
	Value   T
	Present bool
}

// When returns a key that is rendered only if present is true.
func When[T any](present bool, value T) Optional[T] { return Optional[T]{value, present} }

// Pointer returns the value, or nil if the key is absent.
func (o Optional[T]) Pointer() *T {
	if !o.Present {
		return nil
	}
	return &o.Value
}

func (Optional[T]) Wrapped() reflect.Type { return reflect.TypeFor[T]() }

func (o Optional[T]) IsZero() bool { return !o.Present }

func (o Optional[T]) MarshalJSON() ([]byte, error) { return json.Marshal(o.Value) }

func (o *Optional[T]) UnmarshalJSON(data []byte) error {
	o.Present = true
	return json.Unmarshal(data, &o.Value)
}

// Null is the value of a key that Nova has and Ferry never fills.
var Null *string

// Nullable shows the empty string as null.
func Nullable[T ~string](text T) *T {
	if text == "" {
		return nil
	}
	return &text
}

// NullableTime shows a missing time as null.
func NullableTime(t *time.Time) *string {
	if t == nil {
		return nil
	}
	return new(rest.Microseconds(*t))
}

// Object shows a nil map as {}.
func Object(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}

// List shows a nil slice as [].
func List[T any](items []T) []T { return append([]T{}, items...) }

// Bookmark is a link without the API's version.
func (r *Request) Bookmark(collection, id string) rest.Link {
	return rest.Link{Rel: "bookmark", Href: r.Origin + Prefix + "/" + collection + "/" + url.PathEscape(id)}
}

// Links gives a resource's own link and its bookmark.
func (r *Request) Links(collection, id string) []rest.Link {
	return []rest.Link{
		{Rel: "self", Href: r.Origin + Prefix + root + "/" + collection + "/" + url.PathEscape(id)},
		r.Bookmark(collection, id),
	}
}

// NextPage returns the link to the next page, or "" if this page is not full.
func NextPage[Row any](r *Request, page db.Page, rows []Row, marker func(*Row) string) string {
	if len(rows) == 0 || len(rows) != page.Limit {
		return ""
	}
	return r.linkAfter(marker(&rows[len(rows)-1]))
}

func (r *Request) linkAfter(marker string) string {
	return r.Origin + r.URL.EscapedPath() + "?" + r.QueryAfter(marker)
}

// ListReply returns a reply with one page of a list, and with the link to the next page unless next is "".
func ListReply[View any](key string, items []View, next string) rest.Reply {
	return ListReplyWithLinksKey(key, key+"_links", items, next)
}

// ListReplyWithLinksKey is like Listed, but puts the link under linksKey.
func ListReplyWithLinksKey[View any](key, linksKey string, items []View, next string) rest.Reply {
	body := rest.Object{{Key: key, Value: items}}
	if next != "" {
		body = append(body, rest.Field{Key: linksKey, Value: []rest.Link{{Rel: "next", Href: next}}})
	}
	return rest.Reply{Status: http.StatusOK, Body: body}
}

// LinkToNext returns a function for rest.Parts.After that puts the link to the next page under key.
func (r *Request) LinkToNext(key string) func(last string) rest.Object {
	return func(last string) rest.Object {
		if last == "" {
			return nil
		}
		return rest.Object{{Key: key, Value: []rest.Link{{Rel: "next", Href: r.linkAfter(last)}}}}
	}
}

// PageFrom reads limit and marker for a list that gained paging at the given microversion. Below that version
// the whole list is returned, unless the request gives limit or marker.
func (r *Request) PageFrom(version int) (db.Page, error) {
	if r.Version < version && !r.Query.Has("limit") && !r.Query.Has("marker") {
		return db.Page{}, nil
	}
	return r.Page()
}

// SummaryView is a server, a flavor or an image in a list without details.
type SummaryView struct {
	ID    string      `json:"id"`
	Name  string      `json:"name"`
	Links []rest.Link `json:"links"`
}
