package rest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ferry/ferry/internal/fault"
)

const (
	maxBodyBytes = 1 << 20
	bodyTimeout  = 30 * time.Second
)

// Body reads a request's body, which must be one JSON object.
func (r *Request) Body() (json.RawMessage, error) {
	connection := http.NewResponseController(r.Writer)
	_ = connection.SetReadDeadline(time.Now().Add(bodyTimeout))
	data, err := io.ReadAll(http.MaxBytesReader(r.Writer, r.Request.Body, maxBodyBytes))
	_ = connection.SetReadDeadline(time.Time{})
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fault.New(fault.TooLarge, "The request body is too large: the limit is 1 MiB.")
	} else if err != nil {
		return nil, fault.New(fault.Invalid, "The request body did not arrive whole.")
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if !utf8.Valid(data) {
		return nil, fault.New(fault.Invalid, "Malformed request body: JSON must be UTF-8.")
	}
	var object json.RawMessage
	if err := json.Unmarshal(data, &object); err != nil {
		return nil, fault.New(fault.Invalid, "Malformed request body: it is not valid JSON: %v.", err)
	}
	if object[0] != '{' {
		return nil, fault.New(fault.Invalid, "Malformed request body: it must be a JSON object.")
	}
	return object, nil
}

// Decode reads the body into a T, and refuses keys that T lacks.
func Decode[T any](r *Request) (T, error) {
	body, err := r.Body()
	if err != nil {
		return *new(T), err
	}
	return Parse[T]("", body)
}

// DecodeLoosely is Decode for the APIs whose clients add keys of their own.
func DecodeLoosely[T any](r *Request) (T, error) {
	var value T
	body, err := r.Body()
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(body, &value)
	return value, explain("", err)
}

// Parse is Decode for the part of a body that lies under field.
func Parse[T any](field string, data json.RawMessage) (T, error) {
	var value T
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&value)
	return value, explain(field, err)
}

// explain words a decoding error in the terms of JSON, not of Go.
func explain(field string, err error) error {
	if err == nil {
		return nil
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		path := strings.Trim(field+"."+mismatch.Field, ".")
		return Invalid(cmp.Or(path, "the body"), "it must be "+jsonType(mismatch.Type)+", not "+mismatch.Value)
	}
	if key, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return Invalid(key, "there is no such field")
	}
	return Invalid(cmp.Or(field, "the body"), err.Error())
}

// Invalid refuses one field of a request.
func Invalid(field, problem string) error {
	return fault.New(fault.Invalid, "Invalid input for field/attribute %s: %s.", field, problem)
}

func jsonType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Float64:
		return "a number"
	case reflect.Int, reflect.Int64:
		return "a whole number"
	case reflect.Slice:
		return "a list"
	default:
		return "an object"
	}
}

// OpenStack's clients send these as their own JSON type or inside a string.
type (
	// Int is a whole number.
	Int int64
	// Float is any number.
	Float float64
	// Bool is a truth value.
	Bool bool
	// Text is a string, or a number taken as its digits.
	Text string
)

// scalar reads a JSON string, number or truth value by its text. null leaves target alone.
func scalar[T any](data []byte, target *T, parse func(string) (T, error)) error {
	text := string(data)
	if text == "null" {
		return nil
	}
	quoted := json.Unmarshal(data, &text) == nil
	value, err := parse(text)
	if err != nil || !quoted && strings.ContainsAny(text, "{[") {
		return &json.UnmarshalTypeError{Value: string(data[:min(len(data), 40)]), Type: reflect.TypeFor[T]()}
	}
	*target = value
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (n *Int) UnmarshalJSON(data []byte) error {
	return scalar(data, (*int64)(n), func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) })
}

// UnmarshalJSON implements json.Unmarshaler.
func (n *Float) UnmarshalJSON(data []byte) error {
	return scalar(data, (*float64)(n), func(text string) (float64, error) { return strconv.ParseFloat(text, 64) })
}

// UnmarshalJSON implements json.Unmarshaler.
func (b *Bool) UnmarshalJSON(data []byte) error { return scalar(data, (*bool)(b), parseBool) }

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	return scalar(data, (*string)(t), func(text string) (string, error) {
		if data[0] == 't' || data[0] == 'f' {
			return "", strconv.ErrSyntax
		}
		return text, nil
	})
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "yes", "y", "on":
		return true, nil
	case "no", "n", "off":
		return false, nil
	}
	return strconv.ParseBool(strings.ToLower(text))
}
