package rest

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/ferry/ferry/db"
)

// Parts is a page of a list that is read and sent a part at a time, since its rows may be large.
type Parts[Row, View any] struct {
	Key string
	// Read is db.Scan's Part.
	Read   func(db.Page) (rows []Row, more bool, err error)
	Marker func(*Row) string
	Views  func([]Row) ([]View, error)
	// After gives the keys that follow the list. last is its last marker if the page is full, and else "".
	After func(last string) Object
}

// Reply is an ordinary one for a page of one part. Otherwise it has been sent when this returns.
func (p Parts[Row, View]) Reply(r *Request, page db.Page) (Reply, error) {
	var out *Stream
	for before := "{" + strconv.Quote(p.Key) + ":["; ; before = "," {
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
			out = new(r.begin("application/json"))
		}
		if err != nil || sendViews(out, before, views) != nil {
			out.Abort()
		}
		if !more {
			var tail bytes.Buffer
			if encodeFields(&tail, "],", p.After(last)) != nil {
				out.Abort()
			}
			_, _ = out.Write(tail.Bytes()) // fails only if the client has gone
			return Reply{}, nil
		}
	}
}

func sendViews[View any](out *Stream, before string, views []View) error {
	for _, view := range views {
		encoded, err := json.Marshal(view)
		if err == nil {
			_, err = out.Write(append([]byte(before), encoded...))
		}
		before = ","
		if err != nil {
			return err
		}
	}
	return nil
}
