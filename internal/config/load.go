package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
)

// Load reads a file over the defaults, then applies overrides of the form KEY=VALUE.
func Load(path string, overrides ...string) (Config, error) {
	cfg := Default()
	data, err := os.ReadFile(path)
	if err != nil {
		return cfg, err
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return cfg, fmt.Errorf("%s is not UTF-8 text; save it as UTF-8", path)
	}
	if line, err := cfg.decode(data); err != nil {
		return cfg, fmt.Errorf("%s:%d: %w", path, line, err)
	}
	if err := cfg.Validate(); err != nil {
		return cfg, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, cfg.Override(overrides...)
}

// Override applies settings of the form KEY=VALUE. Text needs no quotes.
func (c *Config) Override(overrides ...string) error {
	for _, override := range overrides {
		key, value, ok := strings.Cut(override, "=")
		key = strings.TrimSpace(key)
		if !ok {
			return fmt.Errorf("%q is not of the form KEY=VALUE", override)
		}
		if !slices.Contains(Keys(), key) {
			return unknownKey(key)
		}
		if err := c.set(key, value); err != nil {
			return err
		}
	}
	return c.Validate()
}

func (c *Config) set(key, value string) error {
	if !strings.ContainsAny(value, "#\n") {
		if _, err := c.decode([]byte(key + " = " + value)); err == nil {
			return nil
		}
	}
	quoted, err := toml.Marshal(struct{ V string }{value})
	if err != nil {
		return err
	}
	_, err = c.decode(append([]byte(key), quoted[len("V"):]...))
	return err
}

// TOML returns a file that Load reads back as c.
func (c *Config) TOML() ([]byte, error) { return toml.Marshal(c) }

func (c *Config) decode(document []byte) (line int, err error) {
	err = toml.NewDecoder(bytes.NewReader(document)).DisallowUnknownFields().Decode(c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		first := unknown.Errors[0]
		line, _ = first.Position()
		return line, unknownKey(strings.Join(first.Key(), "."))
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ = bad.Position()
		problem := strings.TrimPrefix(bad.Error(), "toml: ")
		if key := strings.Join(bad.Key(), "."); key != "" {
			problem = key + ": " + problem
		}
		return line, errors.New(problem)
	}
	return 0, err
}

func unknownKey(key string) error {
	known := Keys()
	if !strings.Contains(key, ".") {
		for section := range reflect.TypeFor[Config]().Fields() {
			known = append(known, section.Tag.Get("toml"))
		}
	}
	return fmt.Errorf("unknown setting %q; did you mean %q?", key, Nearest(key, known))
}

// Keys lists every setting as section.name.
func Keys() []string {
	var keys []string
	for section := range reflect.TypeFor[Config]().Fields() {
		for field := range section.Type.Fields() {
			keys = append(keys, section.Tag.Get("toml")+"."+field.Tag.Get("toml"))
		}
	}
	return keys
}

// Nearest returns the choice that is spelt most like name.
func Nearest(name string, choices []string) string {
	distance := func(choice string) int {
		return levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(choice))
	}
	return slices.MinFunc(choices, func(a, b string) int { return distance(a) - distance(b) })
}
