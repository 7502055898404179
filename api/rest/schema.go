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
// Null is accepted for pointers, and for maps and lists that are not required.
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
	// Description is the error message for a value that fails this schema.
	Description string `json:"description,omitempty"`
}

// Wrapper is a type that has the schema of the type that it wraps.
type Wrapper interface{ Wrapped() reflect.Type }

// schemaOptions holds everything that a schema depends on besides its Go type.
type schemaOptions struct {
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

func integerFormat(lower, upper int64) string {
	return fmt.Sprintf("%s %d %d", formatInteger, lower, upper)
}

// derive builds the schema of t. parents holds the structs that enclose t, which stops the recursion for a
// type that contains itself.
func (o schemaOptions) derive(t reflect.Type, parents []reflect.Type) *schema {
	anyInteger := integerFormat(math.MinInt64, math.MaxInt64)
	switch t {
	case reflect.TypeFor[Int]():
		return ofType("a whole number", anyInteger, "number", "string")
	case reflect.TypeFor[Float]():
		return ofType("a number", "", "number", "string")
	case reflect.TypeFor[Bool]():
		return ofType("true or false", "", "boolean", "number", "string")
	case reflect.TypeFor[Text]():
		return ofType("a string", "", "string", "number")
	}
	if t.Kind() == reflect.Pointer {
		return o.derive(t.Elem(), parents).orNull()
	}
	if wrapper, ok := reflect.TypeAssert[Wrapper](reflect.New(t)); ok {
		return o.derive(wrapper.Wrapped(), parents)
	}
	if decodesItself(t) || slices.Contains(parents, t) {
		return &schema{}
	}
	kind := t.Kind()
	switch {
	case kind == reflect.String:
		return ofType("a string", "", "string")
	case kind == reflect.Bool:
		return ofType("true or false", "", "boolean")
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return ofType("a whole number", anyInteger, "number")
	case kind == reflect.Float64:
		return ofType("a number", "", "number")
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return ofType("a string in base64", "", "string", "null")
	case kind == reflect.Slice:
		s := ofType("a list", "", "array", "null")
		s.Items = o.derive(t.Elem(), parents)
		return s
	case kind == reflect.Map:
		s := ofType("an object", "", "object", "null")
		s.Others = o.derive(t.Elem(), parents)
		return s
	case kind == reflect.Struct:
		return o.object(t, append(parents, t))
	}
	return &schema{}
}

func decodesItself(t reflect.Type) bool {
	_, asJSON := reflect.PointerTo(t).MethodByName("UnmarshalJSON")
	_, asText := reflect.PointerTo(t).MethodByName("UnmarshalText")
	return asJSON || asText
}

func (o schemaOptions) object(t reflect.Type, parents []reflect.Type) *schema {
	s := ofType("an object", "", "object")
	s.Properties = map[string]*schema{}
	if !o.loose {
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
		case o.version != 0 && o.version < from:
			s.Properties[name] = refusal("it needs microversion 2.%d or later", from)
		case before != 0 && o.version >= before:
			s.Properties[name] = refusal("it is gone from microversion 2.%d on", before)
		case field.Tag.Get("lacks") != "":
			s.Properties[name] = &schema{Enum: emptyValues, Description: "Ferry does not support " + field.Tag.Get("lacks")}
		default:
			property := o.derive(field.Type, parents)
			if property.constrain(field.Tag) {
				s.Required = append(s.Required, name)
			} else if o.loose {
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
	var lower, upper *int64
	for rule := range strings.FieldsFuncSeq(tag.Get("is"), func(c rune) bool { return c == ',' }) {
		name, text, _ := strings.Cut(rule, "=")
		bound, _ := strconv.ParseInt(text, 10, 64)
		switch name {
		case "required":
			required = true
		case "min":
			lower = &bound
		case "max":
			upper = &bound
		default:
			s.Format = name
		}
	}
	switch {
	case strings.HasPrefix(s.Format, formatInteger):
		if lower != nil {
			// The default maximum is Nova's, and is low enough that sums cannot overflow.
			s.Format = integerFormat(*lower, math.MaxInt32)
		}
		if lower != nil && upper != nil {
			s.Format = integerFormat(*lower, *upper)
		}
	case s.Items != nil:
		s.MinItems, s.MaxItems = lower, upper
	default:
		s.MinLength, s.MaxLength = lower, upper
	}
	if required && (s.Items != nil || s.Others != nil) {
		// Drop "null", which a required list or map does not accept.
		s.Type = s.Type[:1]
	}
	return required
}
