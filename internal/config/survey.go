package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// sources maps each setting that was given to where that was, such as "ferry.toml:12".
type sources map[string]string

var (
	quotedWhole = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)
	quotedBool  = regexp.MustCompile(`^(?i:true|false)$`)
	settingName = regexp.MustCompile(`[a-z]+\.[a-z_]+`)
)

// survey notes the line of each setting, and takes the quotes off whole numbers and booleans, as a
// template leaves them. It stops at a syntax error, which the decoder then reports.
func survey(path string, document []byte) ([]byte, sources) {
	found, mended := sources{}, slices.Clone(document)
	var parser unstable.Parser
	var table string
	for parser.Reset(document); parser.NextExpression(); {
		expression := parser.Expression()
		var parts []string
		var line int
		for part := expression.Key(); part.Next(); {
			parts, line = append(parts, string(part.Node().Data)), parser.Shape(part.Node().Raw).Start.Line
		}
		key := strings.Join(parts, ".")
		if expression.Kind != unstable.KeyValue {
			table = key + "."
		} else if key = table + key; expression.Value().Kind == unstable.String {
			unquote(mended, expression.Value(), kinds()[key])
		}
		found[key] = cmp.Or(found[key], fmt.Sprint(path, ":", line))
	}
	return mended, found
}

// unquote pads the value with spaces, so that all else keeps its place.
func unquote(document []byte, value *unstable.Node, kind reflect.Kind) {
	text := bytes.ToLower(bytes.TrimSpace(value.Data))
	if kind == reflect.Bool && quotedBool.Match(text) ||
		(kind == reflect.Int || kind == reflect.Int64) && quotedWhole.Match(text) {
		copy(document[value.Raw.Offset:], fmt.Sprintf("%-*s", value.Raw.Length, text))
	}
}

// locate puts before each complaint the source of the first setting in it that has one.
func (s sources) locate(path string, complaints error) error {
	if complaints == nil {
		return nil
	}
	if joined, ok := complaints.(interface{ Unwrap() []error }); ok {
		var all []error
		for _, complaint := range joined.Unwrap() {
			all = append(all, s.locate(path, complaint))
		}
		return errors.Join(all...)
	}
	for _, key := range settingName.FindAllString(complaints.Error(), -1) {
		if source, given := s[key]; given {
			return fmt.Errorf("%s: %w", source, complaints)
		}
	}
	return fmt.Errorf("%s: %w", path, complaints)
}
