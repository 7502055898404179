package target

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/fault"
)

var minions = []Minion{
	{
		Name:       "web1",
		Zone:       "zone1",
		Aggregates: []string{"ssd", "gpu"},
		Grains:     map[string]string{"os": "Debian", "path": "/a/b"},
		Labels:     map[string]string{"role": "web"},
	},
	{Name: "web10", Zone: "zone2", Grains: map[string]string{"os": "Ubuntu", "role": "db"}},
	{
		Name:   "db1.example",
		Zone:   "zone1",
		Labels: map[string]string{"role": "db"},
		Pillar: map[string]string{"peer": "10.0.0.1:3306"},
	},
	{Name: "jump"},
}

func matched(target *Target) (names []string) {
	for i := range minions {
		if target.Matches(&minions[i]) {
			names = append(names, minions[i].Name)
		}
	}
	return names
}

var examples = []struct {
	kind                Kind
	expression, matches string
}{
	{Glob, "*", "web1 web10 db1.example jump"},
	{Glob, "web1", "web1"},
	{Glob, "web?", "web1"},
	{Glob, "WEB*", ""},
	{Glob, "[!w]*", "db1.example jump"},
	{Glob, "web[0-9]0", "web10"},
	{Glob, "web.", ""},
	{List, "web1, jump,\n", "web1 jump"},
	{List, "web*", ""},
	{Regex, "web1", "web1 web10"},
	{Regex, "eb|jump$", "jump"},
	{Grain, "os:deb*", "web1"},
	{Grain, "path:*b", "web1"},
	{Grain, "os:*", "web1 web10"},
	{Pillar, "peer:*:3306", "db1.example"},
	{Label, "role:db", "db1.example"},
	{Zone, "*", "web1 web10 db1.example"},
	{Aggregate, "gpu", "web1"},
	{Compound, "jump or web* and G@os:Ubuntu", "web10 jump"},
	{Compound, "(jump or web*) and not G@os:Ubuntu", "web1 jump"},
	{Compound, "not web* and not ( L@jump,x )", "db1.example"},
	{Compound, "((E@(web|db)1($|[.]))) and zone@zone1 and not aggregate@ssd", "db1.example"},
	{Compound, "not not label@role:* or I@peer:x", "web1 db1.example"},
}

func TestWhatAnExpressionTakes(t *testing.T) {
	for _, e := range examples {
		target, err := Parse(e.kind, e.expression)
		require.NoError(t, err)
		assert.Equal(t, e.matches, strings.Join(matched(target), " "), e.expression)
	}
}

func TestABadExpressionSaysWhy(t *testing.T) {
	for expression, cause := range map[string]string{
		" ":                             "it is empty",
		"a b":                           `"b" stands where`,
		"a and":                         "it ends where a term",
		"or a":                          `"or" stands where a term`,
		"( a":                           "not closed",
		"a )":                           `")" stands where`,
		"X@a":                           "X@ is not one of",
		"G@os":                          "KEY:VALUE",
		"E@*":                           "missing argument",
		"web[1":                         "closing bracket",
		"host[1-48]":                    "not a range of numbers",
		"a[z-a]":                        "not a glob",
		"not os:Debian":                 "not a glob of names",
		"not(a)":                        "not a glob of names",
		"L@":                            "it is empty",
		strings.Repeat("(", 1000) + "a": "nests deeper",
	} {
		_, err := Parse(Compound, expression)
		assert.ErrorContains(t, err, cause)
	}
	_, err := Parse("nodegroup", "a")
	assert.ErrorContains(t, err, "is not one of glob")
}

// FuzzParse checks that any expression which parses can be matched, and that `not` inverts a compound one.
func FuzzParse(f *testing.F) {
	kinds := []Kind{Glob, List, Regex, Grain, Pillar, Label, Zone, Aggregate, Compound}
	for _, e := range examples {
		f.Add(uint8(slices.Index(kinds, e.kind)), e.expression)
	}
	f.Fuzz(func(t *testing.T, k uint8, expression string) {
		kind := kinds[int(k)%len(kinds)]
		target, err := Parse(kind, expression)
		if err != nil {
			require.True(t, fault.Is(err, fault.Invalid), err)
			return
		}
		taken := matched(target)
		if kind == Glob && !strings.ContainsAny(expression, "*?[") {
			require.True(t, target.Matches(&Minion{Name: expression}))
			require.False(t, target.Matches(&Minion{Name: expression + "x"}))
		}
		if kind != Compound || strings.Count(expression, "(")+strings.Count(expression, "not") > maxDepth/2 ||
			len(expression) > maxLength/4 {
			return
		}
		opposite, err := Parse(Compound, "not ( "+expression+" )")
		require.NoError(t, err)
		require.ElementsMatch(t, []string{"web1", "web10", "db1.example", "jump"}, append(taken, matched(opposite)...))
	})
}
