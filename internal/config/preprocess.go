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

// sources maps each setting that was given to the place where it was set, such as "ferry.toml:12".
type sources map[string]string

var (
	quotedInteger = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)
	quotedBool    = regexp.MustCompile(`^(?i:true|false)$`)
	settingName   = regexp.MustCompile(`[a-z]+\.[a-z_]+`)
)

// preprocess records the line of each setting, and removes the quotes that templates tend to leave around
// integers and booleans. It stops at a syntax error, which the decoder then reports.
func preprocess(path string, document []byte) ([]byte, sources) {
	found, unquoted := sources{}, slices.Clone(document)
	var parser unstable.Parser
	var table string
	for parser.Reset(document); parser.NextExpression(); {
		expression := parser.Expression()
		var parts []string
		var line int
		for part := expression.Key(); part.Next(); {
			parts = append(parts, string(part.Node().Data))
			line = parser.Shape(part.Node().Raw).Start.Line
		}
		key := strings.Join(parts, ".")
		if expression.Kind != unstable.KeyValue {
			table = key + "."
		} else {
			key = table + key
			if expression.Value().Kind == unstable.String {
				unquote(unquoted, expression.Value(), kinds()[key])
			}
		}
		found[key] = cmp.Or(found[key], fmt.Sprint(path, ":", line))
	}
	return unquoted, found
}

// unquote removes the quotes from an integer or a boolean. It pads the value with spaces, so that the offsets
// of the rest of the document do not change.
func unquote(document []byte, value *unstable.Node, kind reflect.Kind) {
	text := bytes.ToLower(bytes.TrimSpace(value.Data))
	if kind == reflect.Bool && quotedBool.Match(text) ||
		(kind == reflect.Int || kind == reflect.Int64) && quotedInteger.Match(text) {
		copy(document[value.Raw.Offset:], fmt.Sprintf("%-*s", value.Raw.Length, text))
	}
}

// locate prefixes each validation error with the source of the first setting that it mentions and that was
// given. If there is no such setting, it uses the file's path.
func (s sources) locate(path string, problems error) error {
	if problems == nil {
		return nil
	}
	if joined, ok := problems.(interface{ Unwrap() []error }); ok {
		var all []error
		for _, problem := range joined.Unwrap() {
			all = append(all, s.locate(path, problem))
		}
		return errors.Join(all...)
	}
	for _, key := range settingName.FindAllString(problems.Error(), -1) {
		if source, given := s[key]; given {
			return fmt.Errorf("%s: %w", source, problems)
		}
	}
	return fmt.Errorf("%s: %w", path, problems)
}
