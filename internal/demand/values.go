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

// values is a set of them, with its description. The zero value holds none.
type values struct {
	words string
	holds func(string) bool
}

func (v values) accepts(text string) bool { return v.holds != nil && v.holds(strings.TrimSpace(text)) }

func oneOf(choices ...string) values {
	words := choices[len(choices)-1]
	if len(choices) > 1 {
		words = strings.Join(choices[:len(choices)-1], ", ") + " or " + words
	}
	return values{words, func(text string) bool { return slices.Contains(choices, strings.ToLower(text)) }}
}

func between(least, most int) values {
	return values{fmt.Sprintf("a whole number from %d to %d", least, most), func(text string) bool {
		n, err := strconv.Atoi(text)
		return err == nil && least <= n && n <= most
	}}
}

// isTrue and isFalse know the spellings that OpenStack does.
var (
	isTrue  = oneOf("true", "t", "yes", "y", "on", "1").holds
	isFalse = oneOf("false", "f", "no", "n", "off", "0").holds
)

var (
	anything    = values{"any", func(string) bool { return true }}
	boolean     = values{"true or false", func(text string) bool { return isTrue(text) || isFalse(text) }}
	onlyFalse   = values{"false", isFalse}
	machineType = values{
		"pc, q35, or a version of one such as pc-q35-7.2", regexp.MustCompile(`^(q35|pc|pc-[\w.-]{1,60})$`).MatchString,
	}
)

// traitIn returns the trait that a key names. A group's name, as in trait1:, makes no difference where each host is one provider.
func traitIn(key string) (trait string, isTrait bool) {
	scope, trait, scoped := strings.Cut(key, ":")
	return trait, scoped && strings.HasPrefix(scope, "trait")
}

// objectionToName judges the part of a key that stands for a *.
func objectionToName(place Place, key string, ask AskScheduler) (string, error) {
	if trait, isTrait := traitIn(key); isTrait && !hostfacts.IsTrait(trait) {
		return "no host reports a trait of that name, and an operator's own start with CUSTOM_", nil
	} else if isTrait && place == AggregateKey && hostfacts.CheckCustomTrait(trait) != nil {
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
