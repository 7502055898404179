package neutron

import (
	"encoding/json"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/ferry/ferry/api/rest"
)

// attributes are a view's, by their names in JSON.
type attributes map[string]json.RawMessage

func attributesOf[View any](view View) (all attributes) {
	encoded, _ := json.Marshal(view)
	_ = json.Unmarshal(encoded, &all)
	return all
}

func hasAttribute[View any](key string) bool {
	return slices.ContainsFunc(reflect.VisibleFields(reflect.TypeFor[View]()), func(field reflect.StructField) bool {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		return name != "" && name == key
	})
}

// fieldsOf returns the attributes that a request asks for, or nil for all.
func fieldsOf(r *rest.Request) []string {
	if strings.Join(r.Query["fields"], "") == "" {
		return nil
	}
	return r.Query["fields"]
}

// only passes over a name that the view lacks, because clients ask for the attributes of every extension.
func (a attributes) only(fields []string) attributes {
	maps.DeleteFunc(a, func(key string, _ json.RawMessage) bool { return !slices.Contains(fields, key) })
	return a
}

// match reports whether each filter has a value that matches its attribute.
func (a attributes) match(filters url.Values) bool {
	for key, wanted := range filters {
		if !slices.ContainsFunc(wanted, func(w string) bool { return valueMatches(a[key], w) }) {
			return false
		}
	}
	return true
}

// valueMatches compares a JSON value with a filter. A list matches if any item does. An object is matched by
// KEY=VALUE, as in allowed_address_pairs=ip_address=10.0.0.5.
func valueMatches(value json.RawMessage, wanted string) bool {
	var text string
	var list []json.RawMessage
	var object attributes
	switch {
	case json.Unmarshal(value, &text) == nil:
		return text == wanted
	case json.Unmarshal(value, &list) == nil:
		return slices.ContainsFunc(list, func(item json.RawMessage) bool { return valueMatches(item, wanted) })
	case json.Unmarshal(value, &object) == nil:
		key, inner, _ := strings.Cut(wanted, "=")
		return object[key] != nil && valueMatches(object[key], inner)
	}
	return value != nil && strings.EqualFold(string(value), wanted)
}
