package rest

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// schema is the JSON Schema of a request at one microversion. It is derived from the request's Go
// type, so that a field, its rules and its versions are written once, in these tags:
//
//	is:"required,min=1,max=255,ipv4"  min and max bound a number, or the length of a string or a list
//	enum:"AUTO MANUAL"
//	from:"19" before:"57"             the microversions that have the field
//	lacks:"volumes"                   Ferry has no such thing, so only an empty value passes
//
// Null passes for pointers, and for maps and lists that are not required.
type schema struct {
	Type       []string           `json:"type,omitempty"`
	Format     string             `json:"format,omitempty"`
	Enum       []json.RawMessage  `json:"enum,omitempty"`
	MinLength  *int64             `json:"minLength,omitempty"`
	MaxLength  *int64             `json:"maxLength,omitempty"`
	MinItems   *int64             `json:"minItems,omitempty"`
	MaxItems   *int64             `json:"maxItems,omitempty"`
	Items      *schema            `json:"items,omitempty"`
	Properties map[string]*schema `json:"properties,omitempty"`
	Others     *schema            `json:"additionalProperties,omitempty"`
	Required   []string           `json:"required,omitempty"`
	Not        *schema            `json:"not,omitempty"`
	// Description is what a caller is told of a value that is of the wrong kind.
	Description string `json:"description,omitempty"`
}

// Wrapper is a type that decodes as another one does.
type Wrapper interface{ Wrapped() reflect.Type }

// dialect is all that a schema depends on besides its type.
type dialect struct {
	// version is 0 where there are no microversions.
	version int
	// loose lets unknown keys and nulls pass, for the APIs whose clients add keys of their own.
	loose bool
}

var emptyValues = []json.RawMessage{
	[]byte(`null`), []byte(`""`), []byte(`[]`), []byte(`{}`), []byte(`false`), []byte(`"false"`), []byte(`"False"`),
}

func refusal(format string, args ...any) *schema {
	return &schema{Not: &schema{}, Description: fmt.Sprintf(format, args...)}
}

func ofType(noun, format string, types ...string) *schema {
	return &schema{Type: types, Format: format, Description: "it must be " + noun}
}

func (s *schema) orNull() *schema {
	if len(s.Type) > 0 && !slices.Contains(s.Type, "null") {
		s.Type = append(s.Type, "null")
	}
	return s
}

func wholeFormat(least, most int64) string { return fmt.Sprintf("%s %d %d", formatWhole, least, most) }

// derive describes t. within holds the structs that it lies in, since a type may contain itself.
func (d dialect) derive(t reflect.Type, within []reflect.Type) *schema {
	anyWhole := wholeFormat(math.MinInt64, math.MaxInt64)
	switch t {
	case reflect.TypeFor[Int]():
		return ofType("a whole number", anyWhole, "number", "string")
	case reflect.TypeFor[Float]():
		return ofType("a number", "", "number", "string")
	case reflect.TypeFor[Bool]():
		return ofType("true or false", "", "boolean", "number", "string")
	case reflect.TypeFor[Text]():
		return ofType("a string", "", "string", "number")
	}
	if t.Kind() == reflect.Pointer {
		return d.derive(t.Elem(), within).orNull()
	}
	if wrapper, ok := reflect.TypeAssert[Wrapper](reflect.New(t)); ok {
		return d.derive(wrapper.Wrapped(), within)
	}
	if decodesItself(t) || slices.Contains(within, t) {
		return &schema{}
	}
	switch kind := t.Kind(); {
	case kind == reflect.String:
		return ofType("a string", "", "string")
	case kind == reflect.Bool:
		return ofType("true or false", "", "boolean")
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return ofType("a whole number", anyWhole, "number")
	case kind == reflect.Float64:
		return ofType("a number", "", "number")
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return ofType("a string in base64", "", "string", "null")
	case kind == reflect.Slice:
		s := ofType("a list", "", "array", "null")
		s.Items = d.derive(t.Elem(), within)
		return s
	case kind == reflect.Map:
		s := ofType("an object", "", "object", "null")
		s.Others = d.derive(t.Elem(), within)
		return s
	case kind == reflect.Struct:
		return d.object(t, append(within, t))
	}
	return &schema{}
}

func decodesItself(t reflect.Type) bool {
	_, asJSON := reflect.PointerTo(t).MethodByName("UnmarshalJSON")
	_, asText := reflect.PointerTo(t).MethodByName("UnmarshalText")
	return asJSON || asText
}

func (d dialect) object(t reflect.Type, within []reflect.Type) *schema {
	s := ofType("an object", "", "object")
	s.Properties = map[string]*schema{}
	if !d.loose {
		s.Others = refusal("there is no such field")
	}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		from, _ := strconv.Atoi(field.Tag.Get("from"))
		before, _ := strconv.Atoi(field.Tag.Get("before"))
		switch {
		case d.version != 0 && d.version < from:
			s.Properties[name] = refusal("it needs microversion 2.%d or later", from)
		case before != 0 && d.version >= before:
			s.Properties[name] = refusal("it is gone from microversion 2.%d on", before)
		case field.Tag.Get("lacks") != "":
			s.Properties[name] = &schema{Enum: emptyValues, Description: "Ferry does not support " + field.Tag.Get("lacks")}
		default:
			property := d.derive(field.Type, within)
			if property.constrain(field.Tag) {
				s.Required = append(s.Required, name)
			} else if d.loose {
				property.orNull()
			}
			s.Properties[name] = property
		}
	}
	return s
}

// constrain applies a field's rules, and reports whether the field is required.
func (s *schema) constrain(tag reflect.StructTag) (required bool) {
	if choices := strings.Fields(tag.Get("enum")); len(choices) > 0 {
		s.Description = "it must be " + strings.Join(choices, " or ")
		for _, choice := range choices {
			s.Enum = append(s.Enum, json.RawMessage(strconv.Quote(choice)))
		}
	}
	var least, most *int64
	for rule := range strings.FieldsFuncSeq(tag.Get("is"), func(c rune) bool { return c == ',' }) {
		name, text, _ := strings.Cut(rule, "=")
		switch bound, _ := strconv.ParseInt(text, 10, 64); name {
		case "required":
			required = true
		case "min":
			least = &bound
		case "max":
			most = &bound
		default:
			s.Format = name
		}
	}
	switch {
	case strings.HasPrefix(s.Format, formatWhole):
		if least != nil {
			s.Format = wholeFormat(*least, math.MaxInt32) // Nova's bound, under which no sum overflows
		}
		if least != nil && most != nil {
			s.Format = wholeFormat(*least, *most)
		}
	case s.Items != nil:
		s.MinItems, s.MaxItems = least, most
	default:
		s.MinLength, s.MaxLength = least, most
	}
	if required && (s.Items != nil || s.Others != nil) {
		s.Type = s.Type[:1]
	}
	return required
}
