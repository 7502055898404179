package ferry

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/share"
)

const (
	// eventPollInterval is how often a stream reads the database. Polling the database lets streams work with
	// any number of API processes.
	eventPollInterval = 250 * time.Millisecond
	// keepAliveInterval is how often a stream sends a keep-alive and checks its token again.
	keepAliveInterval = 15 * time.Second
)

// streamEvents sends the whole of an operation as a server-sent event each time that it changes.
func (a *api) streamEvents(r *rest.Request) (rest.Reply, error) {
	feed, err := a.openFeed(r)
	if err != nil {
		return rest.Reply{}, err
	}
	stream, err := r.Stream("text/event-stream")
	if err != nil {
		return rest.Reply{}, err
	}
	w := &watcher{api: a, r: r, feed: feed, out: stream, sent: map[int64][]byte{}}
	poll, ping := time.NewTicker(eventPollInterval), time.NewTicker(keepAliveInterval)
	defer poll.Stop()
	defer ping.Stop()
	_, err = fmt.Fprintf(stream, "id: %d\n\n", feed.Cursor())
	// On any failure the stream just ends. The client reconnects from its last ID, and gets the error then.
	for err == nil && w.sendChanges() == nil && stream.Flush() == nil {
		select {
		case <-poll.C:
		case <-ping.C:
			err = w.keepAlive()
		case <-stream.Stopping:
			return rest.Reply{}, nil
		case <-r.Context().Done():
			return rest.Reply{}, nil
		}
	}
	return rest.Reply{}, nil
}

func (a *api) openFeed(r *rest.Request) (*servers.Feed, error) {
	given := cmp.Or(r.Header.Get("Last-Event-ID"), r.Query.Get("after"))
	cursor, err := strconv.ParseInt(cmp.Or(given, "-1"), 10, 64)
	if err != nil || given != "" && cursor < 0 {
		return nil, rest.Invalid("after", "it must be the id of an event")
	}
	read, server := a.db.Read(r.Context()), r.Query.Get("server")
	err = r.OnlyQuery("after", "server")
	if err == nil && server != "" {
		_, err = servers.GetEvenDeleted(read, r.Caller, server)
	}
	if err != nil {
		return nil, err
	}
	return servers.NewFeed(read, r.Caller, server, cursor)
}

// watcher is one client's stream.
type watcher struct {
	*api
	r    *rest.Request
	feed *servers.Feed
	out  io.Writer
	// sent holds the JSON that was last sent for each unfinished operation, so that it is not sent twice.
	sent map[int64][]byte
}

// sendChanges sends the new cursor after the events, so that a client that is cut off midway misses nothing.
func (w *watcher) sendChanges() error {
	before := w.feed.Cursor()
	ops, err := w.feed.Next(w.db.Read(w.r.Context()))
	if err != nil {
		return err
	}
	for _, op := range ops {
		view, err := w.viewQueued(op)
		if err != nil {
			return err
		}
		data, err := json.Marshal(view)
		if err == nil && !bytes.Equal(data, w.sent[op.ID]) {
			_, err = fmt.Fprintf(w.out, "event: operation\ndata: %s\n\n", data)
		}
		if err != nil {
			return err
		}
		w.sent[op.ID] = data
		if op.FinishedAt != nil {
			delete(w.sent, op.ID)
		}
	}
	if cursor := w.feed.Cursor(); cursor != before {
		_, err = fmt.Fprintf(w.out, "id: %d\n\n", cursor)
	}
	return err
}

// viewQueued renders an operation after waiting in its user's queue. Each stream may have a long history to
// catch up on, and the queue limits a user's streams to that user's share of the database.
func (w *watcher) viewQueued(op operationdb.Operation) (client.Operation, error) {
	leave, err := w.eventQueues.Enter(w.r.Context(), w.r.Caller.UserID, share.FullWeight)
	if err != nil {
		return client.Operation{}, err
	}
	defer leave()
	return w.viewOperation(w.r, op)
}

// keepAlive sends a comment line. It fails once the token has lost the rights that the stream began with.
func (w *watcher) keepAlive() error {
	access := rest.Reader
	if w.r.Caller.Admin() {
		access = rest.Admin
	}
	if err := cmp.Or(w.r.Authenticate(), w.r.Require(access)); err != nil {
		return err
	}
	_, err := io.WriteString(w.out, ": still here\n\n")
	return err
}
