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

	"github.com/dustin/go-humanize"

	"github.com/ferry/ferry/internal/fault"
)

const (
	maxBodyBytes = 1 << 20
	// maxLoginBytes limits the body of a request that needs no token, such as a login.
	maxLoginBytes = 16 << 10
	maxDepth      = 32
	maxValues     = 10_000
	// maxDigits keeps out numbers such as 1e999999, on which exact arithmetic would spend seconds.
	maxDigits   = 32
	bodyTimeout = 30 * time.Second
)

// Body reads a request's body, which must be one JSON object.
func (r *Request) Body() (json.RawMessage, error) {
	if r.body == nil && r.bodyErr == nil {
		r.body, r.bodyErr = r.readJSON('{', "object", maxBodyBytes)
	}
	return r.body, r.bodyErr
}

func (r *Request) readJSON(opening byte, noun string, limit int64) (json.RawMessage, error) {
	// A body of this type was queued with the smallest weight, since uploads are not held in memory. It must
	// not be read as JSON beyond that size.
	if r.Header.Get("Content-Type") == OctetStream {
		limit = min(limit, minChangeWeight)
	}
	tooLarge := fault.New(fault.TooLarge, "The request body is too large: the limit is %s.",
		strings.Replace(humanize.IBytes(uint64(limit)), ".0", "", 1))
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	connection := http.NewResponseController(r.Writer)
	_ = connection.SetReadDeadline(time.Now().Add(bodyTimeout))
	data, err := io.ReadAll(http.MaxBytesReader(r.Writer, r.Request.Body, limit))
	_ = connection.SetReadDeadline(time.Time{})
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge
	} else if err != nil {
		return nil, fault.New(fault.Invalid, "The request body did not arrive whole.")
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if !utf8.Valid(data) {
		return nil, fault.New(fault.Invalid, "Malformed request body: JSON must be UTF-8.")
	}
	if err := checkJSONLimits(data); err != nil {
		return nil, err
	}
	var value json.RawMessage
	if err := json.Unmarshal(data, &value); err != nil {
		return nil, fault.New(fault.Invalid, "Malformed request body: it is not valid JSON: %v.", err)
	}
	if value[0] != opening {
		return nil, fault.New(fault.Invalid, "Malformed request body: it must be a JSON %s.", noun)
	}
	return value, nil
}

// checkJSONLimits refuses JSON that would be slow to validate. It leaves syntax errors to the decoder.
func checkJSONLimits(data []byte) error {
	tokens := json.NewDecoder(bytes.NewReader(data))
	tokens.UseNumber()
	for depth, values := 0, 0; ; values++ {
		token, err := tokens.Token()
		if err != nil {
			return nil
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth, values = depth-1, values-1
		}
		number, _ := token.(json.Number)
		_, exponent, _ := strings.Cut(strings.ToLower(string(number)), "e")
		switch {
		case depth > maxDepth:
			return fault.New(fault.Invalid, "The request body is nested too deeply: the limit is %d levels.", maxDepth)
		case values >= maxValues:
			return fault.New(fault.TooLarge, "The request body holds too many keys and values: the limit is %d.", maxValues)
		case len(number) > maxDigits || len(exponent) > len("+99"):
			return fault.New(fault.Invalid, "The request body holds a number that is too large or too long.")
		}
	}
}

// Decode validates the body by the schema of T, at the request's microversion, and reads it into a T.
func Decode[T any](r *Request) (T, error) { return decode[T](r, schemaOptions{version: r.Version}) }

// DecodeLoosely is Decode for the APIs whose clients add keys of their own.
func DecodeLoosely[T any](r *Request) (T, error) { return decode[T](r, schemaOptions{loose: true}) }

// DecodeList is Decode for a body that is a list.
func DecodeList[T any](r *Request) ([]T, error) {
	r.body, r.bodyErr = r.readJSON('[', "list", maxBodyBytes)
	return Decode[[]T](r)
}

func decode[T any](r *Request, options schemaOptions) (T, error) {
	body, err := r.Body()
	if err != nil {
		return *new(T), err
	}
	return parse[T](options, "", body)
}

// Parse is like Decode, for a part of a body. field names that part in errors. If T is a struct, null is read
// as {}.
func Parse[T any](field string, data json.RawMessage) (T, error) { return ParseAt[T](0, field, data) }

// ParseAt is Parse for a type whose fields depend on the microversion.
func ParseAt[T any](version int, field string, data json.RawMessage) (T, error) {
	if string(data) == "null" && reflect.TypeFor[T]().Kind() == reflect.Struct {
		data = json.RawMessage("{}")
	}
	return parse[T](schemaOptions{version: version}, field, data)
}

func parse[T any](options schemaOptions, field string, data json.RawMessage) (value T, err error) {
	v, err := validatorFor(reflect.TypeFor[T](), options)
	if err != nil {
		return value, err
	}
	data, err = v.check(field, data)
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(data, &value)
	return value, describeDecodeError(field, err)
}

// describeDecodeError rewrites a decoding error so that it names JSON's types rather than Go's.
func describeDecodeError(field string, err error) error {
	if err == nil {
		return nil
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		path := strings.Trim(field+"."+mismatch.Field, ".")
		return Invalid(cmp.Or(path, "the body"), "it must be "+jsonType(mismatch.Type)+", not "+mismatch.Value)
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

// OpenStack's clients send these types either as plain JSON values or quoted in a string.
type (
	// Int is a whole number.
	Int int64
	// Float is any number.
	Float float64
	// Bool is a boolean.
	Bool bool
	// Text is a string, or a number taken as its digits.
	Text string
)

// scalar parses the text of a JSON string, number or boolean into target. A null leaves target unchanged.
func scalar[T any](data []byte, target *T, parse func(string) (T, error)) error {
	text := string(data)
	if text == "null" {
		return nil
	}
	quoted := json.Unmarshal(data, &text) == nil
	value, err := parse(text)
	if err != nil || !quoted && strings.ContainsAny(text, "{[") {
		return &json.UnmarshalTypeError{
			Value: strings.ToValidUTF8(string(data[:min(len(data), 40)]), ""), Type: reflect.TypeFor[T](),
		}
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
