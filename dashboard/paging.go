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

// with is the page's own URL, with one key of its query changed or, given "", removed.
func (v *pageRequest) with(key, value string) string {
	query := maps.Clone(v.URL.Query())
	if query.Set(key, value); value == "" {
		query.Del(key)
	}
	return v.URL.EscapedPath() + "?" + query.Encode()
}

// readPage asks for one item more than it shows, to learn whether there is a next page. The page's
// query has the marker under key.
func readPage[T any](
	v *pageRequest, key string, length int, read func(client.Page) ([]T, error), marker func(T) string,
) (l listing[T], err error) {
	l.Items, err = read(client.Page{Marker: v.Field(key), Limit: length + 1})
	if len(l.Items) > length {
		l.Items, l.Next = l.Items[:length], v.with(key, marker(l.Items[length-1]))
	}
	if v.Field(key) != "" {
		l.First = v.with(key, "")
	}
	return l, err
}

// cutPage is readPage for a list that the API gives whole.
func cutPage[T any](v *pageRequest, key string, length int, all []T) (l listing[T], err error) {
	from, err := v.count(key)
	l.Items = all[min(from, len(all)):]
	if len(l.Items) > length {
		l.Items, l.Next = l.Items[:length], v.with(key, strconv.Itoa(from+length))
	}
	if from > 0 {
		l.First = v.with(key, "")
	}
	return l, err
}
