// Package demand is the table of all that users can ask of Ferry by Nova's and Glance's names. Each demand is
// honoured or refused by name, and docs/demands.md is made from it. Not for import by other programs.
package demand

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/ferry/ferry/internal/fault"
)

// Place is where a demand is written.
type Place string

// The places. Lists have a table of their own.
const (
	ExtraSpec     Place = "extra spec"
	ImageProperty Place = "image property"
	AggregateKey  Place = "aggregate key"
	Hint          Place = "scheduler hint"
)

// row is a demand, or several that are judged alike.
type row struct {
	// These hold its names in each place, with spaces between them. A * stands for any text.
	specs, properties, aggregate, hints string
	// takes holds the values that are honoured, and does says how.
	takes values
	does  string
	// filter honours any other value, if the scheduler runs it.
	filter string
	// lacks is why any other value is refused.
	lacks string
	// storedIn says where a server keeps it, if a server made by an earlier release may be without it.
	storedIn record
}

type record int

const (
	inExtras record = iota + 1
	inHardware
)

func (r *row) names(place Place) []string {
	return strings.Fields(map[Place]string{
		ExtraSpec: r.specs, ImageProperty: r.properties, AggregateKey: r.aggregate, Hint: r.hints,
	}[place])
}

type pattern struct {
	*regexp.Regexp
	row *row
}

var patterns = sync.OnceValue(func() map[Place][]pattern {
	all := map[Place][]pattern{}
	for _, place := range []Place{ExtraSpec, ImageProperty, AggregateKey, Hint} {
		for _, r := range table() {
			if names := r.names(place); len(names) > 0 {
				either := strings.NewReplacer(`\*`, ".*", " ", "|").Replace(regexp.QuoteMeta(strings.Join(names, " ")))
				all[place] = append(all[place], pattern{regexp.MustCompile(`(?s)^(` + either + `)$`), &r})
			}
		}
	}
	return all
})

// find returns the first row that has a key, or nil for a key that is free-form.
func find(place Place, key string) *row {
	for _, p := range patterns()[place] {
		if p.MatchString(key) {
			return p.row
		}
	}
	return nil
}

// Scheduler names the filters and the weighers that the scheduler runs, its plugins among them.
type Scheduler struct {
	Filters  []string `json:"filters"`
	Weighers []string `json:"weighers"`
}

// AskScheduler is called only for a demand that depends on the scheduler's settings.
type AskScheduler func() (Scheduler, error)

// Check refuses the first of the pairs that would not be honoured. An empty value asks for nothing.
func Check(place Place, pairs map[string]string, ask AskScheduler) error {
	ask = sync.OnceValues(ask)
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		why, err := objection(place, key, pairs[key], ask)
		if err != nil {
			return err
		}
		if why != "" {
			return refuse(place, key, pairs[key], why)
		}
	}
	return nil
}

func refuse(place Place, key, value, why string) error {
	return fault.New(fault.Invalid, "Ferry cannot honour the %s %.80s=%.40q: %s.", place, key, value, why)
}

// objection is "" for a demand that is honoured.
func objection(place Place, key, value string, ask AskScheduler) (string, error) {
	r := find(place, key)
	switch {
	case r == nil || strings.TrimSpace(value) == "":
		return "", nil
	case r.takes.accepts(value):
		return objectionToName(place, key, ask)
	case r.filter != "":
		scheduler, err := ask()
		if slices.Contains(scheduler.Filters, r.filter) {
			return "", err
		}
		return "it needs the filter " + r.filter + ", which the scheduler does not run", err
	case r.lacks == "":
		return "it must be " + r.takes.words, nil
	case r.takes.words != "":
		return r.lacks + "; it may only be " + r.takes.words, nil
	}
	return r.lacks, nil
}

// withoutScheduler takes it that every filter runs, for judging what has been accepted before.
func withoutScheduler() (Scheduler, error) {
	var all Scheduler
	for _, r := range table() {
		all.Filters = append(all.Filters, r.filter)
	}
	return all, nil
}

// split parts the keys of a flavor or an image that are honoured from those that are refused. It leaves out free-form ones.
func split(place Place, pairs map[string]string) (honoured map[string]string, refused []string) {
	honoured = map[string]string{}
	for key, value := range pairs {
		if why, _ := objection(place, key, value, withoutScheduler); why != "" {
			refused = append(refused, key)
		} else if value = strings.TrimSpace(value); value != "" && find(place, key) != nil {
			honoured[key] = value
		}
	}
	slices.Sort(refused)
	return honoured, refused
}

// Refused lists the keys of a flavor or an image for which Check would refuse it, whatever filters the scheduler runs.
func Refused(place Place, pairs map[string]string) []string {
	_, refused := split(place, pairs)
	return refused
}
