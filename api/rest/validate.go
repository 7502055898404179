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

// formatWhole is followed by its bounds. It stands in for "integer", since clients send numbers inside strings too.
const formatWhole = "whole"

// textFormats word their own errors.
var textFormats = map[string]func(string) error{
	"ipv4":   address("an IPv4 address", netip.Addr.Is4),
	"ipv6":   address("an IPv6 address", netip.Addr.Is6),
	"ip":     address("an IP address", netip.Addr.IsValid),
	"base64": checkBase64,
}

// address lets the empty string pass, which clears an address.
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

func checkWhole(format, text string) error {
	var least, most int64
	if _, err := fmt.Sscanf(format, formatWhole+" %d %d", &least, &most); err != nil {
		return err
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return errors.New("it must be a whole number")
	} else if err != nil || n < least || n > most {
		return fmt.Errorf("it must be between %d and %d", least, most)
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
	dialect
}

var validators sync.Map

func validatorFor(t reflect.Type, d dialect) (*validator, error) {
	if known, ok := validators.Load(validatorKey{t, d}); ok {
		return known.(*validator), nil
	}
	v := &validator{root: d.derive(t, nil)}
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
	validators.Store(validatorKey{t, d}, v)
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
			return checkWhole(s.Format, fmt.Sprint(value))
		}})
	}
	s.Items.registerFormats(compiler)
	s.Others.registerFormats(compiler)
	for _, property := range s.Properties {
		property.registerFormats(compiler)
	}
}

// check returns the JSON that it judged, in which no key is repeated, so that a decoder sees nothing more.
func (v *validator) check(field string, data json.RawMessage) (json.RawMessage, error) {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return nil, Invalid(cmp.Or(field, "the body"), "it is required")
	}
	if failure, failed := errors.AsType[*jsonschema.ValidationError](v.compiled.Validate(value)); failed {
		return nil, v.word(field, firstCause(failure))
	}
	return json.Marshal(value)
}

// firstCause makes the same request always get the same answer.
func firstCause(failure *jsonschema.ValidationError) *jsonschema.ValidationError {
	for len(failure.Causes) > 0 {
		failure = slices.MinFunc(failure.Causes, func(a, b *jsonschema.ValidationError) int {
			return slices.Compare(a.InstanceLocation, b.InstanceLocation)
		})
	}
	return failure
}

// word never quotes a value, which may be a secret.
func (v *validator) word(field string, failure *jsonschema.ValidationError) error {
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
