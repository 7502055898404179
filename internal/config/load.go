package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
)

const (
	byteOrderMark = "\ufeff"
	envPrefix     = "FERRY_"
)

// Load reads the settings. The file overrides the defaults, the environment overrides the file, and overrides
// of the form KEY=VALUE override everything.
func Load(path string, overrides ...string) (Config, error) {
	return LoadChecked(path, nil, overrides...)
}

// LoadChecked is Load with an extra check. That check's errors also get the file and line of their setting.
func LoadChecked(path string, check func(*Config) error, overrides ...string) (Config, error) {
	cfg := Default()
	data, err := ReadText(path)
	if err != nil {
		return cfg, err
	}
	data, sources := preprocess(path, data)
	if line, err := cfg.decode(data); err != nil {
		return cfg, fmt.Errorf("%s:%d: %w", path, line, err)
	}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		rest, ours := strings.CutPrefix(name, envPrefix)
		if ours && strings.Contains(rest, "__") {
			key := strings.ToLower(strings.Replace(rest, "__", ".", 1))
			sources[key], err = name, cfg.Set(key, value)
			if err != nil {
				return cfg, fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	for _, override := range overrides {
		key, err := cfg.apply(override)
		sources[key] = "--set"
		if err != nil {
			return cfg, err
		}
	}
	err = cfg.Validate()
	if err == nil && check != nil {
		err = check(&cfg)
	}
	return cfg, sources.locate(path, err)
}

// ReadText reads a UTF-8 file of settings, and removes any byte order mark.
func ReadText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, fmt.Errorf("%s is not UTF-8 text; save it as UTF-8", path)
	}
	return bytes.TrimPrefix(data, []byte(byteOrderMark)), err
}

// Override applies settings of the form KEY=VALUE. Text needs no quotes.
func (c *Config) Override(overrides ...string) error {
	for _, override := range overrides {
		if _, err := c.apply(override); err != nil {
			return err
		}
	}
	return c.Validate()
}

func (c *Config) apply(override string) (key string, err error) {
	key, value, ok := strings.Cut(override, "=")
	key = strings.TrimSpace(key)
	if !ok || strings.Contains(key, ":/") {
		start, _, _ := strings.Cut(key, ":/") // What follows may be a password.
		return key, fmt.Errorf("the override that starts with %q is not of the form KEY=VALUE", start)
	}
	return key, c.Set(key, value)
}

// Set changes one setting, and does not validate.
func (c *Config) Set(key, value string) error {
	if !slices.Contains(Keys(), key) {
		return unknownKey(key)
	}
	if !strings.ContainsAny(value, "#\n") && !isSecret(key) {
		if _, err := c.decode([]byte(key + " = " + value)); err == nil {
			return nil
		}
	}
	quoted, err := toml.Marshal(struct{ V string }{value})
	if err != nil {
		return err
	}
	document, _ := preprocess("", append([]byte(key), quoted[len("V"):]...))
	_, err = c.decode(document)
	return err
}

// isSecret reports whether a setting is a secret. A secret is taken literally, including any quotes.
func isSecret(key string) bool { return strings.HasSuffix(key, ".password") || key == "minion.token" }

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
	var sections, inSection, sameName []string
	section, name, _ := strings.Cut(key, ".")
	for _, known := range Keys() {
		itsSection, itsName, _ := strings.Cut(known, ".")
		sections = append(sections, itsSection)
		if itsSection == section {
			inSection = append(inSection, known)
		}
		if itsName == cmp.Or(name, section) {
			sameName = append(sameName, known)
		}
	}
	sections = slices.Compact(sections)
	guess := cmp.Or(nearest(key, slices.Concat(inSection, sameName)), nearest(key, slices.Concat(Keys(), sections)))
	switch {
	case guess != "" || len(sameName) > 0:
		return fmt.Errorf("unknown setting %q; did you mean %q?", key, cmp.Or(guess, append(sameName, "")[0]))
	case len(inSection) > 0:
		return fmt.Errorf("unknown setting %q; that section has %s", key, strings.Join(inSection, ", "))
	}
	return fmt.Errorf("unknown setting %q; there is no section [%s], only %s", key, section, strings.Join(sections, ", "))
}

// kinds maps each setting, as section.name, to the kind of its value.
var kinds = sync.OnceValue(func() map[string]reflect.Kind {
	all := map[string]reflect.Kind{}
	for section := range reflect.TypeFor[Config]().Fields() {
		for field := range section.Type.Fields() {
			all[section.Tag.Get("toml")+"."+field.Tag.Get("toml")] = field.Type.Kind()
		}
	}
	return all
})

// Keys lists every setting as section.name.
func Keys() []string { return slices.Sorted(maps.Keys(kinds())) }

// nearest returns the choice that name is most likely a typo of, or "" if none is close.
func nearest(name string, choices []string) (best string) {
	last := name[strings.LastIndex(name, ".")+1:]
	least := max(len(last)/3, 1) + 1
	for _, choice := range choices {
		distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(choice))
		if distance <= least && (best == "" || distance < least) {
			best, least = choice, distance
		}
	}
	return best
}

// Suggest returns a hint for an error message. It names the choice that name may be a typo of, or else lists
// all the choices.
func Suggest(name string, choices []string) string {
	if guess := nearest(name, choices); guess != "" {
		return fmt.Sprintf("did you mean %q?", guess)
	}
	return "there are " + strings.Join(choices, ", ")
}
