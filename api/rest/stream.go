package rest

import (
	"errors"
	"io"
	"net/http"
	"time"
)

// These drop a client that has stopped reading, or sending.
const (
	streamWriteTimeout = 30 * time.Second
	uploadReadTimeout  = 2 * time.Minute
)

// Upload is a body of any length. It fails when nothing has come for a while, however long it takes in all.
func (r *Request) Upload() io.Reader { return upload{r} }

type upload struct{ r *Request }

func (u upload) Read(into []byte) (int, error) {
	connection := http.NewResponseController(u.r.Writer)
	_ = connection.SetReadDeadline(time.Now().Add(uploadReadTimeout))
	n, err := u.r.Request.Body.Read(into)
	if err == nil || errors.Is(err, io.EOF) {
		_ = connection.SetReadDeadline(time.Time{})
		return n, err
	}
	return n, io.ErrUnexpectedEOF // a stall or a broken encoding is the client's fault too
}

// Stream is a reply that is sent as it is made.
type Stream struct {
	w          http.ResponseWriter
	connection *http.ResponseController
	// Stopping is closed when the API is told to stop. A stream with no end of its own must end then.
	Stopping <-chan struct{}
}

// Stream starts a 200. The handler then returns the zero Reply.
func (r *Request) Stream(contentType string) Stream {
	r.leave()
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
