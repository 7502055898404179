package rest

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/ferry/ferry/db"
)

// ChunkedPage reads and sends one page of a list in several parts, because its rows may be too large to hold at
// once.
type ChunkedPage[Row, View any] struct {
	Key string
	// Read returns the next part, and whether the page has more, as db.Scan.Part does.
	Read   func(db.Page) (rows []Row, more bool, err error)
	Marker func(*Row) string
	Views  func([]Row) ([]View, error)
	// After returns the JSON keys that follow the list. last is the marker of the last row if the page is full,
	// and "" otherwise.
	After func(last string) Object
}

// Reply returns an ordinary reply if the page fits in one part. Otherwise it streams the page itself, and
// returns the zero Reply.
func (p ChunkedPage[Row, View]) Reply(r *Request, page db.Page) (Reply, error) {
	var out *Stream
	for prefix := "{" + strconv.Quote(p.Key) + ":["; ; prefix = "," {
		rows, more, err := p.Read(page)
		var views []View
		if err == nil {
			views, err = p.Views(rows)
		}
		var last string
		page.Limit -= len(rows)
		if len(rows) > 0 {
			page.Marker = p.Marker(&rows[len(rows)-1])
			if page.Limit == 0 {
				last = page.Marker
			}
		}
		if out == nil && (err != nil || !more) {
			return Reply{http.StatusOK, append(Object{{p.Key, views}}, p.After(last)...)}, err
		} else if out == nil {
			out = new(r.beginStream("application/json"))
		}
		if err != nil || sendViews(out, prefix, views) != nil {
			out.Abort()
		}
		if !more {
			var tail bytes.Buffer
			if encodeFields(&tail, "],", p.After(last)) != nil {
				out.Abort()
			}
			_, _ = out.Write(tail.Bytes()) // This fails only if the client has gone.
			return Reply{}, nil
		}
	}
}

func sendViews[View any](out *Stream, prefix string, views []View) error {
	for _, view := range views {
		encoded, err := json.Marshal(view)
		if err == nil {
			_, err = out.Write(append([]byte(prefix), encoded...))
		}
		prefix = ","
		if err != nil {
			return err
		}
	}
	return nil
}
