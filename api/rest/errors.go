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
	message := words(f, r.Caller.Admin())
	// In OpenStack a 401 comes from Keystone's middleware, whichever service is behind it.
	if api.ErrorBody == nil || status == http.StatusUnauthorized {
		return Reply{status, map[string]keystoneError{"error": {status, http.StatusText(status), message}}}
	}
	return Reply{status, api.ErrorBody(status, message)}
}

// A refusal may quote a request. These bound each word of it, and the whole, in bytes.
const (
	maxWord    = 300
	maxRefusal = 1500
)

// words gives a fault's text with any long piece of the request cut short. An account of hosts or of a plan stays whole.
func words(f *fault.Error, admin bool) string {
	text := f.For(admin)
	if len(text) <= maxWord || f.Kind == fault.NoHost || admin && (f.Kind == fault.Conflict || statusFor[f.Kind] == 0) {
		return text
	}
	parts := strings.Split(elide(text, maxRefusal), " ")
	for i, part := range parts {
		if len(part) > maxWord {
			parts[i] = elide(part, 80)
		}
	}
	return strings.Join(parts, " ")
}

// elide takes out the middle, since a message says what is wrong at either end.
func elide(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit/2]+"…"+text[len(text)-limit/2:], "")
}

// lingerTime is how long the rest of a refused request is taken in.
const lingerTime = 30 * time.Second

// drainBody returns what to call after a refusal has been written. It reads the rest of the body, since a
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
