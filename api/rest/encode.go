package rest

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"
	"sync"
)

const maxPooledBytes = 4 << 20

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Object is a reply body whose keys are chosen at run time. It has no MarshalJSON method, because
// encoding/json parses that method's output again, and for a long list that costs more than the encoding.
type Object []Field

// Field is a key and its value.
type Field struct {
	Key   string
	Value any
}

func (s *Server) write(r *Request, reply Reply) {
	buffer := buffers.Get().(*bytes.Buffer)
	defer func() {
		if buffer.Cap() <= maxPooledBytes {
			buffers.Put(buffer)
		}
	}()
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
	_, _ = r.stream().Write(body) // This fails only if the client has gone.
}

func encode(into *bytes.Buffer, body any) error {
	if object, dynamic := body.(Object); dynamic {
		return encodeFields(into, "{", object)
	}
	return json.NewEncoder(into).Encode(body)
}

// encodeFields writes opening, then the fields, then the closing brace. If there are no fields, a comma at
// the end of opening is dropped.
func encodeFields(into *bytes.Buffer, opening string, object Object) error {
	encoder := json.NewEncoder(into)
	into.WriteString(opening)
	for _, m := range object {
		into.WriteString(strconv.Quote(m.Key) + ":")
		if err := encoder.Encode(m.Value); err != nil {
			return err
		}
		into.Bytes()[into.Len()-1] = ',' // This replaces the newline that the encoder wrote.
	}
	into.Truncate(len(bytes.TrimSuffix(into.Bytes(), []byte(","))))
	into.WriteString("}\n")
	return nil
}
