package rest

import (
	"bytes"
	"encoding/json"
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
