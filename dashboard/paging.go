package dashboard

import (
	"maps"
	"strconv"

	"github.com/ferry/ferry/client"
)

const pageSize = 50

// listing is one page of a list. First and Next are links, or "".
type listing[T any] struct {
	Items       []T
	First, Next string
}

// urlWith returns the page's own URL with one query key set to value. An empty value removes the key.
func (v *pageRequest) urlWith(key, value string) string {
	query := maps.Clone(v.URL.Query())
	query.Set(key, value)
	if value == "" {
		query.Del(key)
	}
	return v.URL.EscapedPath() + "?" + query.Encode()
}

// readPage reads one page of a list from the API. It asks for one item more than it shows, to learn whether
// there is a next page. key names the query parameter that holds the marker.
func readPage[T any](
	v *pageRequest, key string, length int, read func(client.Page) ([]T, error), marker func(T) string,
) (l listing[T], err error) {
	l.Items, err = read(client.Page{Marker: v.Field(key), Limit: length + 1})
	if len(l.Items) > length {
		l.Items, l.Next = l.Items[:length], v.urlWith(key, marker(l.Items[length-1]))
	}
	if v.Field(key) != "" {
		l.First = v.urlWith(key, "")
	}
	return l, err
}

// slicePage is like readPage, for a list that the API returns whole. key names the parameter with the offset.
func slicePage[T any](v *pageRequest, key string, length int, all []T) (l listing[T], err error) {
	from, err := v.intField(key)
	l.Items = all[min(from, len(all)):]
	if len(l.Items) > length {
		l.Items, l.Next = l.Items[:length], v.urlWith(key, strconv.Itoa(from+length))
	}
	if from > 0 {
		l.First = v.urlWith(key, "")
	}
	return l, err
}
