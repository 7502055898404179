package dashboard

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

const (
	eventStream                   = "text/event-stream"
	maxStreams, maxStreamsPerUser = 512, 32
	// keepAlive is how long a stream may be silent. The browser gives up on one after three times that.
	keepAlive    = 10 * time.Second
	writeTimeout = 30 * time.Second
	// intervalFactor makes a stream wait four times as long as its last read took, up to maxInterval. A slow
	// page therefore takes about a fifth of a core at most.
	intervalFactor = 4
	maxInterval    = 10 * time.Second
)

// event is a server-sent event. "content" carries the page's HTML, and "stale" the reason why it could not be
// read. "logout" and "ping" carry nothing.
type event struct{ name, data string }

// stream sends a page's whole content at once, and again whenever it changes. A browser can therefore
// reconnect to any API process with nothing to catch up on.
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
		next := d.eventOf(v, p)
		if next != last {
			last, sent, err = next, time.Now(), send(w, next)
		} else if time.Since(sent) > keepAlive {
			sent, err = time.Now(), send(w, event{name: "ping"})
		}
		if err != nil || v.loggedOut() {
			return
		}
		interval := p.refresh
		s, ok := v.Data.(interface{ finished() bool })
		if ok && v.Failure == nil && s.finished() {
			interval = slowRefresh
		}
		select {
		case <-time.After(max(interval, min(intervalFactor*time.Since(began), maxInterval))):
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
	// During an outage the browser keeps the content that it has, which is more useful than an error page.
	if v.Failure != nil && v.Failure.Status >= http.StatusInternalServerError {
		return event{"stale", v.Failure.Message}
	}
	if v.Failure != nil {
		// The request ID differs on every read, and would make the content look changed.
		v.Failure.RequestID = ""
	}
	content, err := d.render(v, p.template, "content")
	if err != nil {
		return event{"stale", err.Error()}
	}
	return event{"content", string(content)}
}

// send writes an event. The data is encoded as JSON, so that a user's text cannot end the line or the event.
func send(w http.ResponseWriter, e event) error {
	connection := http.NewResponseController(w)
	_ = connection.SetWriteDeadline(time.Now().Add(writeTimeout))
	_, _ = fmt.Fprintf(w, "event: %s\ndata: ", e.name) // Flush reports any write error.
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(e.data)
	_, _ = fmt.Fprint(w, "\n")
	return connection.Flush()
}
