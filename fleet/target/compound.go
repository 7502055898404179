package target

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const maxDepth = 64

var prefixes = map[string]Kind{
	"L": List, "E": Regex, "G": Grain, "I": Pillar, "label": Label, "zone": Zone, "aggregate": Aggregate,
}

// compound parses a compound expression. `not` binds most tightly, then `and`, then `or`.
type compound struct {
	target *Target
	words  []string
	depth  int
}

func (t *Target) parseCompound(text string) (matcher, error) {
	c := &compound{target: t, words: split(text)}
	match, err := c.or()
	if err == nil && len(c.words) > 0 {
		return nil, fmt.Errorf("%q stands where `and`, `or` or the end should", c.words[0])
	}
	return match, err
}

// split divides an expression into words, and makes each grouping bracket a word of its own. It leaves the
// brackets of a regex alone.
func split(text string) (words []string) {
	for word := range strings.FieldsSeq(text) {
		for ; strings.HasPrefix(word, "("); word = word[1:] {
			words = append(words, "(")
		}
		unmatched := strings.Count(word, ")") - strings.Count(word, "(")
		closing := max(0, min(unmatched, len(word)-len(strings.TrimRight(word, ")"))))
		word = word[:len(word)-closing]
		if word != "" {
			words = append(words, word)
		}
		words = append(words, slices.Repeat([]string{")"}, closing)...)
	}
	return words
}

func (c *compound) take(word string) bool {
	if len(c.words) == 0 || c.words[0] != word {
		return false
	}
	c.words = c.words[1:]
	return true
}

func (c *compound) or() (matcher, error) { return c.chain("or", true, c.and) }

func (c *compound) and() (matcher, error) { return c.chain("and", false, c.operand) }

// chain parses operands that are joined by an operator. Matching stops at the first operand whose result
// equals decisive, which is true for `or` and false for `and`.
func (c *compound) chain(operator string, decisive bool, operand func() (matcher, error)) (matcher, error) {
	var parts []matcher
	for more := true; more; more = c.take(operator) {
		part, err := operand()
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return func(m *Minion) bool {
		return slices.ContainsFunc(parts, func(part matcher) bool { return part(m) == decisive }) == decisive
	}, nil
}

func (c *compound) operand() (matcher, error) {
	c.depth++
	if c.depth > maxDepth {
		return nil, fmt.Errorf("it nests deeper than %d", maxDepth)
	}
	defer func() { c.depth-- }()
	switch {
	case len(c.words) == 0:
		return nil, errors.New("it ends where a term should stand")
	case c.take("not"):
		inner, err := c.operand()
		return func(m *Minion) bool { return !inner(m) }, err
	case c.take("("):
		inner, err := c.or()
		if err == nil && !c.take(")") {
			err = errors.New("a bracket is not closed")
		}
		return inner, err
	}
	word := c.words[0]
	c.words = c.words[1:]
	if word == "and" || word == "or" || word == ")" {
		return nil, fmt.Errorf("%q stands where a term should", word)
	}
	prefix, rest, prefixed := strings.Cut(word, "@")
	if !prefixed {
		// No name contains these characters, so the word is a mistake. Under `not` it would match every minion.
		if strings.ContainsAny(word, "():=") {
			return nil, fmt.Errorf("%q is not a glob of names", word)
		}
		return c.target.parse(Glob, word)
	}
	kind, known := prefixes[prefix]
	if !known {
		return nil, fmt.Errorf("%s@ is not one of L@, E@, G@, I@, label@, zone@ and aggregate@", prefix)
	}
	return c.target.parse(kind, rest)
}
