package rest

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// formatInteger starts the name of a format that goes on with its bounds, such as "whole 1 9". It replaces
// JSON Schema's integer type, because clients also send numbers inside strings.
const formatInteger = "whole"

// textFormats are the formats of strings. Each check returns the message that the client is shown.
var textFormats = map[string]func(string) error{
	"ipv4":   address("an IPv4 address", netip.Addr.Is4),
	"ipv6":   address("an IPv6 address", netip.Addr.Is6),
	"ip":     address("an IP address", netip.Addr.IsValid),
	"base64": checkBase64,
}

// address returns a check for an IP address. The empty string passes, because clients send it to clear an
// address.
func address(noun string, is func(netip.Addr) bool) func(string) error {
	return func(text string) error {
		parsed, err := netip.ParseAddr(text)
		if text != "" && (err != nil || !is(parsed) || parsed.Zone() != "") {
			return errors.New("it must be " + noun)
		}
		return nil
	}
}

func checkBase64(text string) error {
	if _, err := base64.StdEncoding.DecodeString(text); err != nil {
		return errors.New("it must be in base64")
	}
	return nil
}

func checkInteger(format, text string) error {
	var lower, upper int64
	if _, err := fmt.Sscanf(format, formatInteger+" %d %d", &lower, &upper); err != nil {
		return err
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return errors.New("it must be a whole number")
	} else if err != nil || n < lower || n > upper {
		return fmt.Errorf("it must be between %d and %d", lower, upper)
	}
	return nil
}

// validator is a schema and its compiled form.
type validator struct {
	root     *schema
	compiled *jsonschema.Schema
}

type validatorKey struct {
	reflect.Type
	schemaOptions
}

var validators sync.Map

func validatorFor(t reflect.Type, options schemaOptions) (*validator, error) {
	if known, ok := validators.Load(validatorKey{t, options}); ok {
		return known.(*validator), nil
	}
	v := &validator{root: options.derive(t, nil)}
	encoded, err := json.Marshal(v.root)
	if err != nil {
		return nil, err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	const name = "urn:ferry:request"
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	v.root.registerFormats(compiler)
	if err := compiler.AddResource(name, document); err != nil {
		return nil, err
	}
	v.compiled, err = compiler.Compile(name)
	if err != nil {
		return nil, err
	}
	validators.Store(validatorKey{t, options}, v)
	return v, nil
}

func (s *schema) registerFormats(compiler *jsonschema.Compiler) {
	if s == nil {
		return
	}
	if s.Format != "" {
		compiler.RegisterFormat(&jsonschema.Format{Name: s.Format, Validate: func(value any) error {
			if value == nil {
				return nil
			}
			if check, ok := textFormats[s.Format]; ok {
				return check(fmt.Sprint(value))
			}
			return checkInteger(s.Format, fmt.Sprint(value))
		}})
	}
	s.Items.registerFormats(compiler)
	s.Others.registerFormats(compiler)
	for _, property := range s.Properties {
		property.registerFormats(compiler)
	}
}

// check validates data and returns it encoded again, without repeated keys. The decoder therefore sees only
// values that were validated.
func (v *validator) check(field string, data json.RawMessage) (json.RawMessage, error) {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return nil, Invalid(cmp.Or(field, "the body"), "it is required")
	}
	failure, failed := errors.AsType[*jsonschema.ValidationError](v.compiled.Validate(value))
	if failed {
		return nil, v.describeFailure(field, firstCause(failure))
	}
	return json.Marshal(value)
}

// firstCause picks the failure that comes first by path, so that the same request always gets the same error.
func firstCause(failure *jsonschema.ValidationError) *jsonschema.ValidationError {
	for len(failure.Causes) > 0 {
		failure = slices.MinFunc(failure.Causes, func(a, b *jsonschema.ValidationError) int {
			return slices.Compare(a.InstanceLocation, b.InstanceLocation)
		})
	}
	return failure
}

// describeFailure turns a validation failure into an API error. It never quotes a value, which may be a
// secret.
func (v *validator) describeFailure(field string, failure *jsonschema.ValidationError) error {
	at := v.root
	for _, key := range failure.InstanceLocation {
		at = cmp.Or(at.Properties[key], at.Items, at.Others)
	}
	path, problem := append([]string{field}, failure.InstanceLocation...), at.Description
	switch k := failure.ErrorKind.(type) {
	case *kind.Required:
		path, problem = append(path, k.Missing[0]), "it is required"
	case *kind.Type:
		problem += ", not " + k.Got
	case *kind.Format:
		problem = k.Err.Error()
	case *kind.MinLength:
		problem = tooFew(k.Got, k.Want, "characters")
	case *kind.MinItems:
		problem = tooFew(k.Got, k.Want, "items")
	case *kind.MaxLength:
		problem = fmt.Sprintf("it has %d characters; the limit is %d", k.Got, k.Want)
	case *kind.MaxItems:
		problem = fmt.Sprintf("it has %d items; the limit is %d", k.Got, k.Want)
	}
	return Invalid(cmp.Or(strings.TrimPrefix(strings.Join(path, "."), "."), "the body"), problem)
}

func tooFew(got, want int, unit string) string {
	if got == 0 {
		return "it is required, and must not be empty"
	}
	return fmt.Sprintf("it has %d %s, and needs %d", got, unit, want)
}
