package ovsdb

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Value is a column's value, as the JSON of RFC 7047.
type Value string

// These are the values of columns that have not been set.
const (
	EmptySet    Value = `["set",[]]`
	EmptyMap    Value = `["map",[]]`
	EmptyString Value = `""`
)

// Row maps the names of columns to their values.
type Row map[string]Value

// MarshalJSON gives the value as it is.
func (v Value) MarshalJSON() ([]byte, error) { return []byte(v), nil }

// UnmarshalJSON keeps the value as it is.
func (v *Value) UnmarshalJSON(text []byte) error {
	*v = Value(text)
	return nil
}

// String escapes no more than OVSDB does, so that equal values are nearly always equal text.
func String(text string) Value {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // Any string can be encoded.
	return Value(strings.TrimSuffix(out.String(), "\n"))
}

// Int is an integer.
func Int[N int | int64](n N) Value { return Value(strconv.FormatInt(int64(n), 10)) }

// Bool is a boolean.
func Bool(b bool) Value { return Value(strconv.FormatBool(b)) }

const uuidStart, setStart, mapStart = `["uuid",`, `["set",`, `["map",`

// UUID refers to the row that has the id.
func UUID(id string) Value { return Value(uuidStart + `"` + id + `"]`) }

// Set drops duplicates, which OVSDB refuses.
func Set(elements ...Value) Value {
	texts := make([]string, len(elements))
	for i, element := range elements {
		texts[i] = string(element)
	}
	slices.Sort(texts)
	if texts = slices.Compact(texts); len(texts) == 1 {
		return Value(texts[0])
	}
	return Value(setStart + "[" + strings.Join(texts, ",") + "]]")
}

// Strings is a set of strings.
func Strings(texts ...string) Value {
	elements := make([]Value, len(texts))
	for i, text := range texts {
		elements[i] = String(text)
	}
	return Set(elements...)
}

// Map is a map of strings.
func Map(pairs map[string]string) Value {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		texts = append(texts, string("["+String(key)+","+String(pairs[key])+"]"))
	}
	return Value(mapStart + "[" + strings.Join(texts, ",") + "]]")
}

// decode returns the zero T if the value is of another type.
func decode[T any](v Value) (decoded T) {
	_ = json.Unmarshal([]byte(v), &decoded)
	return decoded
}

// Text is the text of a string, or the id in a reference.
func (v Value) Text() string {
	if strings.HasPrefix(string(v), uuidStart) {
		return decode[[2]string](v)[1]
	}
	return decode[string](v)
}

// Int is the number in an integer.
func (v Value) Int() int64 { return decode[int64](v) }

// Elements lists the elements of a set.
func (v Value) Elements() []Value {
	if strings.HasPrefix(string(v), setStart) {
		return decode[[]Value](v[len(setStart) : len(v)-1])
	}
	return []Value{v}
}

// Pairs is the content of a map.
func (v Value) Pairs() map[string]string {
	pairs := map[string]string{}
	if strings.HasPrefix(string(v), mapStart) {
		for _, pair := range decode[[][2]string](v[len(mapStart) : len(v)-1]) {
			pairs[pair[0]] = pair[1]
		}
	}
	return pairs
}

// Equal reports whether two values differ at most in their order and their escapes.
func (v Value) Equal(other Value) bool { return v == other || v.canonical() == other.canonical() }

func (v Value) canonical() Value {
	if strings.HasPrefix(string(v), mapStart) {
		return Map(v.Pairs())
	}
	elements := v.Elements()
	for i, element := range elements {
		if strings.HasPrefix(string(element), `"`) {
			elements[i] = String(element.Text())
		}
	}
	return Set(elements...)
}
