// Package target picks minions by Salt's kinds of expression. Not for import by other programs.
package target

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

const maxLength = 256 << 10

// Kind says how an expression is read. The values are stored and sent, so they never change.
type Kind string

// The kinds of expression.
const (
	Glob      Kind = "glob"
	List      Kind = "list"
	Regex     Kind = "regex"
	Grain     Kind = "grain"
	Pillar    Kind = "pillar"
	Label     Kind = "label"
	Zone      Kind = "zone"
	Aggregate Kind = "aggregate"
	Compound  Kind = "compound"
)

// Minion is what an expression can ask about. Only Grains are reported by the minion itself.
type Minion struct {
	Name       string            `json:"name"`
	Zone       string            `json:"zone,omitempty"`
	Aggregates []string          `json:"aggregates,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Grains     map[string]string `json:"grains,omitempty"`
	Pillar     map[string]string `json:"pillar,omitempty"`
}

type matcher func(*Minion) bool

// Target is a parsed expression.
type Target struct {
	match matcher
	kinds []Kind
	// Named has the names in a list expression. Its author expects each of them to exist.
	Named []string
	// Grains lists the grains that the expression asks about.
	Grains []string
}

// Parse reads an expression.
func Parse(kind Kind, expression string) (*Target, error) {
	if len(expression) > maxLength {
		return nil, fault.New(fault.Invalid, "The target is longer than %d KiB.", maxLength>>10)
	}
	t := &Target{}
	var err error
	t.match, err = t.parse(kind, expression)
	if err != nil {
		return nil, fault.New(fault.Invalid, "Cannot read the target %.200q: %v.", expression, err)
	}
	if kind == List {
		t.Named = names(expression)
	}
	return t, nil
}

// Matches reports whether the target matches a minion.
func (t *Target) Matches(m *Minion) bool { return t.match(m) }

// Uses reports whether any part of the expression is of a kind.
func (t *Target) Uses(kind Kind) bool { return slices.Contains(t.kinds, kind) }

func (t *Target) parse(kind Kind, text string) (matcher, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("it is empty")
	}
	if !t.Uses(kind) {
		t.kinds = append(t.kinds, kind)
	}
	switch kind {
	case Glob:
		matches, err := compileGlob(text, false)
		return func(m *Minion) bool { return matches(m.Name) }, err
	case Zone:
		matches, err := compileGlob(text, false)
		return func(m *Minion) bool { return m.Zone != "" && matches(m.Zone) }, err
	case Aggregate:
		matches, err := compileGlob(text, false)
		return func(m *Minion) bool { return slices.ContainsFunc(m.Aggregates, matches) }, err
	case List:
		listed := map[string]bool{}
		for _, name := range names(text) {
			listed[name] = true
		}
		return func(m *Minion) bool { return listed[m.Name] }, nil
	case Regex:
		pattern, err := regexp.Compile(text)
		// As in Salt, the match must begin at the start of the name, but need not reach its end.
		return func(m *Minion) bool {
			at := pattern.FindStringIndex(m.Name)
			return at != nil && at[0] == 0
		}, err
	case Grain:
		return t.grainMatcher(text)
	case Pillar:
		return pairMatcher(text, func(m *Minion) map[string]string { return m.Pillar })
	case Label:
		return pairMatcher(text, func(m *Minion) map[string]string { return m.Labels })
	case Compound:
		return t.parseCompound(text)
	}
	return nil, fmt.Errorf("%q is not one of glob, list, regex, grain, pillar, label, zone, aggregate and compound", kind)
}

func names(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) })
}

// parsePair reads KEY:GLOB. It splits at the first colon, because a value may contain one and a key may not.
func parsePair(text string) (key string, matches func(string) bool, err error) {
	key, pattern, paired := strings.Cut(text, ":")
	if !paired || key == "" {
		return "", nil, fmt.Errorf("%.200q must look like KEY:VALUE", text)
	}
	matches, err = compileGlob(pattern, true)
	return key, matches, err
}

func pairMatcher(text string, pairs func(*Minion) map[string]string) (matcher, error) {
	key, matches, err := parsePair(text)
	return func(m *Minion) bool {
		value, has := pairs(m)[key]
		return has && matches(value)
	}, err
}
