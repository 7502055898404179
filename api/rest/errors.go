package rest

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/fault"
)

var statusFor = map[fault.Kind]int{
	fault.Invalid:         http.StatusBadRequest,
	fault.NoHost:          http.StatusBadRequest,
	fault.Unauthenticated: http.StatusUnauthorized,
	fault.Forbidden:       http.StatusForbidden,
	fault.NotFound:        http.StatusNotFound,
	fault.NotAllowed:      http.StatusMethodNotAllowed,
	fault.NotAcceptable:   http.StatusNotAcceptable,
	fault.Conflict:        http.StatusConflict,
	fault.TooLarge:        http.StatusRequestEntityTooLarge,
	fault.BadMediaType:    http.StatusUnsupportedMediaType,
	fault.NoSpace:         http.StatusInsufficientStorage,
	fault.TooMany:         http.StatusTooManyRequests,
	fault.NotImplemented:  http.StatusNotImplemented,
	fault.Unavailable:     http.StatusServiceUnavailable,
}

type keystoneError struct {
	Code    int    `json:"code"`
	Title   string `json:"title"`
	Message string `json:"message"`
}

func (s *Server) failure(r *Request, api API, err error) Reply {
	f := fault.From(err)
	status := cmp.Or(statusFor[f.Kind], http.StatusInternalServerError)
	switch status {
	case http.StatusUnauthorized:
		r.Writer.Header().Set("WWW-Authenticate", `Keystone uri="`+cmp.Or(s.LoginURL, r.Origin+"/identity/v3")+`"`)
	case http.StatusTooManyRequests:
		r.Writer.Header().Set("Retry-After", cmp.Or(r.Writer.Header().Get("Retry-After"), "1"))
	case http.StatusServiceUnavailable:
		r.Writer.Header().Set("Retry-After", "2")
		fallthrough
	case http.StatusInternalServerError:
		if r.Context().Err() == nil {
			s.Log.ErrorContext(r.Context(), "a request failed", "method", r.Method, "path", r.URL.Path, "error", err)
		}
	}
	message := errorText(f, r.Caller.Admin())
	// In OpenStack a 401 comes from Keystone's middleware, whichever service is behind it.
	if api.ErrorBodyFor != nil && status != http.StatusUnauthorized {
		return Reply{status, api.ErrorBodyFor(status, message, err)}
	} else if api.ErrorBody == nil || status == http.StatusUnauthorized {
		return Reply{status, map[string]keystoneError{"error": {status, http.StatusText(status), message}}}
	}
	return Reply{status, api.ErrorBody(status, message)}
}

// An error message may quote the request, so these limit each word of the message and its total length.
const (
	maxWordBytes    = 300
	maxMessageBytes = 1500
)

// errorText returns a fault's message, with any long quote of the request shortened. Messages that list hosts
// or describe a plan are long by design, and stay whole.
func errorText(f *fault.Error, admin bool) string {
	text := f.For(admin)
	keepWhole := f.Kind == fault.NoHost || admin && (f.Kind == fault.Conflict || statusFor[f.Kind] == 0)
	if len(text) <= maxWordBytes || keepWhole {
		return text
	}
	parts := strings.Split(elide(text, maxMessageBytes), " ")
	for i, part := range parts {
		if len(part) > maxWordBytes {
			parts[i] = elide(part, 80)
		}
	}
	return strings.Join(parts, " ")
}

// elide cuts out the middle of a long text, because the cause may be at either end of a message.
func elide(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit/2]+"…"+text[len(text)-limit/2:], "")
}

// lingerTime is how long the server goes on reading the body of a refused request.
const lingerTime = 30 * time.Second

// drainBody returns a function to call after a refusal has been written, which reads the rest of the body. A
// client that is cut off while it sends reports a broken connection and never shows the reason.
func drainBody(w http.ResponseWriter, raw *http.Request) (drain func()) {
	connection := http.NewResponseController(w)
	if raw.Header.Get("Expect") != "" || connection.EnableFullDuplex() != nil {
		return func() {}
	}
	return func() {
		if cmp.Or(connection.Flush(), connection.SetReadDeadline(time.Now().Add(lingerTime))) == nil {
			_, _ = io.Copy(io.Discard, raw.Body)
		}
	}
}
