package rest

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/ferry/ferry/internal/share"
)

// These timeouts drop a client that has stopped reading or sending.
const (
	streamWriteTimeout = 30 * time.Second
	uploadReadTimeout  = 2 * time.Minute
)

// OctetStream is the content type of an upload.
const OctetStream = "application/octet-stream"

// Upload returns a reader for a body of any length. It has no overall timeout, but fails if no data arrives
// for uploadReadTimeout. Between reads it holds a place in the user's upload queue, so that a user's uploads
// together keep only that user's share of the processors busy.
func (r *Request) Upload() (io.Reader, error) { return upload{r}, r.CountLongRunning(Uploads) }

// AgentUpload is Upload for an agent, which has no account, and sends only what its tasks need.
func (r *Request) AgentUpload() io.Reader {
	r.Detach()
	return upload{r}
}

type upload struct{ r *Request }

func (u upload) Read(into []byte) (int, error) {
	u.r.LeaveQueue()
	connection := http.NewResponseController(u.r.Writer)
	_ = connection.SetReadDeadline(time.Now().Add(uploadReadTimeout))
	n, err := u.r.Request.Body.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, io.ErrUnexpectedEOF // A stall or a broken encoding is the client's fault too.
	}
	_ = connection.SetReadDeadline(time.Time{})
	if err == nil {
		u.r.usage.leaveQueue, err = u.r.server.limits.uploads.Enter(u.r.Context(), u.r.queueKey(), share.FullWeight)
	}
	return n, err
}

// Stream is a reply that is sent as it is made.
type Stream struct {
	w          http.ResponseWriter
	connection *http.ResponseController
	// Stopping is closed when the API is told to stop. A stream with no end of its own must end then.
	Stopping <-chan struct{}
}

// Stream starts a long-running 200 reply, which counts against the user's limit on streams. The handler must
// then return the zero Reply.
func (r *Request) Stream(contentType string) (Stream, error) {
	if err := r.CountLongRunning(Streams); err != nil {
		return Stream{}, err
	}
	r.Writer.Header().Set("Cache-Control", "no-store")
	r.Writer.Header().Set("X-Accel-Buffering", "no") // Without this, nginx buffers the stream.
	return r.beginStream(contentType), nil
}

func (r *Request) beginStream(contentType string) Stream {
	r.Writer.Header().Set("Content-Type", contentType)
	r.Writer.WriteHeader(http.StatusOK)
	return r.stream()
}

func (r *Request) stream() Stream {
	return Stream{r.Writer, http.NewResponseController(r.Writer), r.server.Stopping}
}

func (s Stream) Write(data []byte) (written int, err error) {
	const chunkBytes = 256 << 10
	for chunk := range slices.Chunk(data, chunkBytes) {
		_ = s.connection.SetWriteDeadline(time.Now().Add(streamWriteTimeout))
		n, err := s.w.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// Flush sends what has been written.
func (s Stream) Flush() error { return s.connection.Flush() }

// Abort breaks the connection, so that the client cannot mistake a partial reply for a complete one.
func (Stream) Abort() { panic(http.ErrAbortHandler) }
