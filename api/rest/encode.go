package rest

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"
	"sync"
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Object is a reply's body whose keys are not known beforehand. A MarshalJSON would do, but its
// output is parsed once more, which costs a long list more than making it does.
type Object []Field

// Field is a key and its value.
type Field struct {
	Key   string
	Value any
}

func (s *Server) write(r *Request, reply Reply) {
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	if err := encode(buffer, reply.Body); err != nil {
		s.Log.ErrorContext(r.Context(), "cannot render a reply", "path", r.URL.Path, "error", err)
		r.Writer.WriteHeader(http.StatusInternalServerError)
		return
	}
	body := buffer.Bytes()
	r.Writer.Header().Set("Content-Type", "application/json")
	r.Writer.Header().Set("Content-Length", strconv.Itoa(len(body)))
	r.Writer.WriteHeader(reply.Status)
	_, _ = r.Writer.Write(body) // fails only if the client has gone
}

func encode(into *bytes.Buffer, body any) (err error) {
	encoder := json.NewEncoder(into)
	object, dynamic := body.(Object)
	if !dynamic {
		return encoder.Encode(body)
	}
	before := "{"
	for _, m := range object {
		into.WriteString(before + strconv.Quote(m.Key) + ":")
		if err := encoder.Encode(m.Value); err != nil {
			return err
		}
		into.Truncate(into.Len() - len("\n"))
		before = ","
	}
	into.WriteString("}\n")
	return nil
}
