package rest

import (
	"net/http"
	"time"
)

// streamWriteTimeout drops a client that has stopped reading.
const streamWriteTimeout = 30 * time.Second

// Stream is a reply that is sent as it is made.
type Stream struct {
	w          http.ResponseWriter
	connection *http.ResponseController
	// Stopping is closed when the API is told to stop. A stream with no end of its own must end then.
	Stopping <-chan struct{}
}

// Stream starts a 200. The handler then returns the zero Reply.
func (r *Request) Stream(contentType string) Stream {
	r.Writer.Header().Set("Content-Type", contentType)
	r.Writer.Header().Set("Cache-Control", "no-store")
	r.Writer.Header().Set("X-Accel-Buffering", "no") // or nginx holds it back
	r.Writer.WriteHeader(http.StatusOK)
	return Stream{r.Writer, http.NewResponseController(r.Writer), r.server.Stopping}
}

func (s Stream) Write(data []byte) (int, error) {
	_ = s.connection.SetWriteDeadline(time.Now().Add(streamWriteTimeout))
	return s.w.Write(data)
}

// Flush sends what has been written.
func (s Stream) Flush() error { return s.connection.Flush() }

// Abort breaks the connection, so that the client cannot take what it has got for the whole.
func (Stream) Abort() { panic(http.ErrAbortHandler) }
