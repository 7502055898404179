package dashboard

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

const (
	eventStream                = "text/event-stream"
	maxStreams, maxStreamsEach = 512, 32
	// keepAlive is how long a stream may be silent. The browser gives up on one after three times that.
	keepAlive    = 10 * time.Second
	writeTimeout = 30 * time.Second
	// restFactor keeps a page that is slow to read from taking more than a fifth of a core.
	restFactor = 4
	maxRest    = 10 * time.Second
)

// event is a server-sent event: "content" with the page's HTML, "stale" with why there is none, or "logout".
type event struct{ name, data string }

// stream sends a page's content whole, at once and then whenever it differs. So a browser that
// reconnects, to any API process, has nothing to catch up on.
func (d *Dashboard) stream(w http.ResponseWriter, v *pageRequest, p page) {
	w.Header().Set("Content-Type", eventStream)
	w.Header().Set("X-Accel-Buffering", "no")
	if v.Failure != nil {
		_ = send(w, d.eventOf(v, p))
		return
	}
	release, held := d.streams.Take(v.Account.User)
	if release == nil {
		_ = send(w, event{"stale", fmt.Sprintf("This API process has %d of your pages open, which is your share.", held)})
		return
	}
	defer release()
	var last event
	for sent := time.Now(); ; {
		began := time.Now()
		v.read(p)
		var err error
		if next := d.eventOf(v, p); next != last {
			last, sent, err = next, time.Now(), send(w, next)
		} else if time.Since(sent) > keepAlive {
			sent, err = time.Now(), send(w, event{name: "ping"})
		}
		if err != nil || v.loggedOut() {
			return
		}
		rest := p.refresh
		s, ok := v.Data.(interface{ settled() bool })
		if ok && v.Failure == nil && s.settled() {
			rest = calmly
		}
		select {
		case <-time.After(max(rest, min(restFactor*time.Since(began), maxRest))):
		case <-d.options.Stopping:
			return
		case <-v.Context().Done():
			return
		}
	}
}

func (d *Dashboard) eventOf(v *pageRequest, p page) event {
	if v.loggedOut() {
		return event{name: "logout"}
	}
	// What was last seen is worth more than an error page, while the cloud is out.
	if v.Failure != nil && v.Failure.Status >= http.StatusInternalServerError {
		return event{"stale", v.Failure.Message}
	}
	if v.Failure != nil {
		v.Failure.RequestID = "" // it differs each time
	}
	content, err := d.render(v, p.template, "content")
	if err != nil {
		return event{"stale", err.Error()}
	}
	return event{"content", string(content)}
}

// send writes the data as JSON, in which no text of a user's can end a line or the event.
func send(w http.ResponseWriter, e event) error {
	connection := http.NewResponseController(w)
	_ = connection.SetWriteDeadline(time.Now().Add(writeTimeout))
	_, _ = fmt.Fprintf(w, "event: %s\ndata: ", e.name) // a failure shows in Flush
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(e.data)
	_, _ = fmt.Fprint(w, "\n")
	return connection.Flush()
}
