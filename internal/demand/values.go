package demand

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
)

// valueSet is a set of accepted values, with a description for messages and docs. The zero value is empty.
type valueSet struct {
	description string
	contains    func(string) bool
}

func (v valueSet) accepts(text string) bool {
	return v.contains != nil && v.contains(strings.TrimSpace(text))
}

func oneOf(choices ...string) valueSet {
	description := choices[len(choices)-1]
	if len(choices) > 1 {
		description = strings.Join(choices[:len(choices)-1], ", ") + " or " + description
	}
	return valueSet{description, func(text string) bool { return slices.Contains(choices, strings.ToLower(text)) }}
}

func between(least, most int) valueSet {
	return valueSet{fmt.Sprintf("a whole number from %d to %d", least, most), func(text string) bool {
		n, err := strconv.Atoi(text)
		return err == nil && least <= n && n <= most
	}}
}

// isTrue and isFalse accept the same spellings as OpenStack.
var (
	isTrue  = oneOf("true", "t", "yes", "y", "on", "1").contains
	isFalse = oneOf("false", "f", "no", "n", "off", "0").contains
)

// Truth reads a word for true or false.
func Truth(text string) (truth, known bool) { return isTrue(text), isTrue(text) || isFalse(text) }

var (
	anything    = valueSet{"any", func(string) bool { return true }}
	boolean     = valueSet{"true or false", func(text string) bool { return isTrue(text) || isFalse(text) }}
	onlyFalse   = valueSet{"false", isFalse}
	machineType = valueSet{
		"pc, q35, or a version of one such as pc-q35-7.2", regexp.MustCompile(`^(q35|pc|pc-[\w.-]{1,60})$`).MatchString,
	}
)

// traitIn returns the trait that a key names. It ignores a request group's suffix, as in trait1:, because
// each host is a single resource provider.
func traitIn(key string) (trait string, isTrait bool) {
	scope, trait, scoped := strings.Cut(key, ":")
	return trait, scoped && strings.HasPrefix(scope, "trait")
}

// keyRefusalReason checks the part of a key that matched a *, which is a trait's or a weigher's name.
func keyRefusalReason(place Source, key string, ask AskScheduler) (string, error) {
	trait, isTrait := traitIn(key)
	if isTrait && !hostfacts.IsTrait(trait) {
		return "no host reports a trait of that name, and an operator's own start with CUSTOM_", nil
	}
	if isTrait && place == AggregateKey && hostfacts.CheckCustomTrait(trait) != nil {
		return "hosts report that trait themselves", nil
	}
	weigher, isMultiplier := strings.CutSuffix(key, cloud.MultiplierSuffix)
	if isMultiplier && place == AggregateKey {
		scheduler, err := ask()
		if !slices.Contains(scheduler.Weighers, weigher) {
			return "the scheduler has no such weigher; it has " + strings.Join(scheduler.Weighers, ", "), err
		}
	}
	return "", nil
}
