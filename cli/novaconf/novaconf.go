// Package novaconf is `ferry config import`. Not for import by other programs.
package novaconf

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"gopkg.in/ini.v1"

	"github.com/ferry/ferry/internal/config"
)

// Command converts a nova.conf.
func Command() *cobra.Command {
	return &cobra.Command{
		Use:   "import NOVA_CONF",
		Short: "Print the settings that a nova.conf amounts to, and list its other options",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := read(args[0])
			if err != nil {
				return err
			}
			document, err := c.convert()
			for _, option := range slices.Sorted(maps.Keys(c.unconverted)) {
				if reason := c.unconverted[option]; reason != "" {
					cmd.PrintErrf("warning: %s is not converted: %s\n", option, reason)
				}
			}
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), document)
			}
			return err
		},
	}
}

type conversion struct {
	// given holds the values of Nova's options, keyed by section.option.
	given map[string]string
	// unconverted holds the reason why each remaining option is not converted, or "" if no rule knows it.
	unconverted map[string]string
	settings    map[string]setting
	notes       []string
}

// setting is a value for one of Ferry's keys, and the option that it came from.
type setting struct{ value, option string }

func read(path string) (*conversion, error) {
	content, err := config.ReadText(path)
	if err != nil {
		return nil, err
	}
	content = regexp.MustCompile(`\r\n?`).ReplaceAll(content, []byte("\n")) // Python takes these as line ends too.
	// As in oslo.config, a comment takes a whole line, and an indented line continues the value above it.
	file, err := ini.LoadSources(ini.LoadOptions{
		IgnoreInlineComment: true, IgnoreContinuation: true, AllowPythonMultilineValues: true,
	}, content)
	if noDelimiter, ok := errors.AsType[ini.ErrDelimiterNotFound](err); ok {
		// The library's error quotes the line, which might be a password. Ours gives only its number.
		before, _, _ := bytes.Cut(content, []byte(noDelimiter.Line))
		return nil, fmt.Errorf("%s:%d: this line is neither a [section] nor option = value",
			path, bytes.Count(before, []byte("\n"))+1)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	c := &conversion{given: map[string]string{}, unconverted: map[string]string{}, settings: map[string]setting{}}
	for _, section := range file.Sections() {
		name := strings.ToLower(section.Name())
		if name == "default" {
			name = "DEFAULT"
		}
		for _, key := range section.Keys() {
			option := name + "." + key.Name()
			c.given[option], c.unconverted[option] = strings.TrimSpace(key.Value()), ""
		}
	}
	return c, nil
}

// take returns an option's expanded value and marks the option as converted. If the value cannot be expanded,
// take records the reason and returns "".
func (c *conversion) take(option string) string {
	value, err := c.expand(option, 0)
	delete(c.unconverted, option)
	if err != nil {
		c.unconverted[option] = err.Error()
		return ""
	}
	return value
}

var variable = regexp.MustCompile(`[$\\]\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_][\w.]*)\}`)

var trailingComment = regexp.MustCompile(`\s[#;]`)

// maxExpanded limits the bytes of an expanded value, and maxDepth limits how deeply its variables may nest.
const maxExpanded, maxDepth = 4096, 8

// expand fills in ${section.name}, and $name from the option's own section or from DEFAULT.
func (c *conversion) expand(option string, depth int) (value string, err error) {
	if trailingComment.MatchString(c.given[option]) {
		return "", fmt.Errorf(
			"the line of %s ends in what looks like a comment, which Nova takes as part of the value; give it a line of its own",
			option,
		)
	}
	section, _, _ := strings.Cut(option, ".")
	value = variable.ReplaceAllStringFunc(c.given[option], func(reference string) string {
		parts := variable.FindStringSubmatch(reference)
		name := parts[1] + parts[2]
		if name == "" || err != nil {
			return "$"
		}
		for _, other := range []string{name, section + "." + name, "DEFAULT." + name} {
			if _, set := c.given[other]; set && other != option {
				if depth == maxDepth {
					err = errors.New("its $variables refer to each other")
					return ""
				}
				var inner string
				inner, err = c.expand(other, depth+1)
				return inner
			}
		}
		err = errors.New("it has a $variable that the file does not set")
		if name == "state_path" || name == "DEFAULT.state_path" {
			err = errors.New("it has $state_path, which the file does not set and which differs between Nova's packages")
		}
		return ""
	})
	if len(value) > maxExpanded && value != c.given[option] {
		return "", fmt.Errorf("with its $variables it is longer than %d bytes", maxExpanded)
	}
	return value, err
}

func (c *conversion) apply(r rule) {
	set := slices.DeleteFunc(strings.Fields(r.from), func(option string) bool { return c.given[option] == "" })
	if len(set) == 0 {
		return
	}
	option := set[0]
	for _, other := range set[1:] {
		c.unconverted[other] = "the file also sets " + option + ", which comes first"
	}
	value, err := c.expand(option, 0)
	if err == nil && r.convert != nil {
		value, err = r.convert(c, value)
	}
	delete(c.unconverted, option)
	if err != nil {
		c.unconverted[option] = err.Error()
		return
	}
	for key := range strings.FieldsSeq(r.to) {
		c.settings[key] = setting{value, option}
	}
}

// build drops the settings that Ferry would refuse, until the rest are valid together.
func (c *conversion) build() (config.Config, error) {
	drop := func(key, reason string) {
		c.unconverted[c.settings[key].option] = reason
		delete(c.settings, key)
	}
	for {
		cfg, before := config.Default(), len(c.settings)
		for key, s := range c.settings {
			if err := cfg.Set(key, s.value); err != nil {
				drop(key, err.Error())
			}
		}
		err := cfg.Validate()
		if err != nil {
			for problem := range strings.Lines(err.Error()) {
				words := strings.FieldsFunc(problem, func(r rune) bool { return strings.ContainsRune(" ,:\n", r) })
				for key := range c.settings {
					if slices.Contains(words, key) {
						drop(key, strings.TrimSpace(problem))
					}
				}
			}
		}
		if len(c.settings) == before {
			return cfg, err
		}
	}
}

func (c *conversion) convert() (string, error) {
	for _, r := range rules() {
		c.apply(r)
	}
	cfg, err := c.build()
	if err != nil {
		return "", err
	}
	whole, err := cfg.TOML()
	var out strings.Builder
	out.WriteString(
		"# Converted from Nova's settings. What is not here has Ferry's default, which may differ from Nova's.\n",
	)
	for _, note := range c.notes {
		fmt.Fprintln(&out, "#", note)
	}
	var section, written string
	for line := range strings.Lines(string(whole)) {
		name, _, _ := strings.Cut(line, " = ")
		if strings.HasPrefix(line, "[") {
			section = strings.Trim(line, "[]\n")
		} else if _, set := c.settings[section+"."+name]; set {
			if written != section {
				fmt.Fprintf(&out, "\n[%s]\n", section)
			}
			written = section
			out.WriteString(line)
		}
	}
	if len(c.unconverted) > 0 {
		out.WriteString("\n# Not converted. Where no reason is given, Ferry has no such setting.\n")
	}
	for _, option := range slices.Sorted(maps.Keys(c.unconverted)) {
		section, name, _ := strings.Cut(option, ".")
		line := strings.TrimSuffix(fmt.Sprintf("[%s] %s: %s", section, name,
			cmp.Or(c.unconverted[option], equivalents[option], equivalents[section])), ": ")
		fmt.Fprintln(&out, "#  ", strings.Join(strings.Fields(line), " "))
	}
	return out.String(), err
}
