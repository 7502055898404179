// Package demand holds the table of demands: the extra specs, image properties, aggregate keys and scheduler
// hints that Nova and Glance define. Each demand is honoured or refused by name, and docs/demands.md is
// generated from the table. Other programs must not import this package.
package demand

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/ferry/ferry/internal/fault"
)

// Source is where a demand is written.
type Source string

// These are the places. The query parameters of list routes have their own table, Lists.
const (
	ExtraSpec     Source = "extra spec"
	ImageProperty Source = "image property"
	AggregateKey  Source = "aggregate key"
	Hint          Source = "scheduler hint"
)

// row describes one demand, or several that follow the same rule.
type row struct {
	// These hold its names in each place, with spaces between them. A * stands for any text.
	specs, properties, aggregate, hints string
	// takes is the set of values that are honoured, and does describes their effect for the docs.
	takes valueSet
	does  string
	// filter names the scheduler filter that honours any other value, provided that the scheduler runs it.
	filter string
	// lacks is the reason for refusing any other value.
	lacks string
	// storedIn says where a server stores the demand. It is set only for demands that an earlier release
	// ignored, so that Unmet can find the servers that lack them.
	storedIn storage
}

// storage names the part of a server's record that holds a demand.
type storage int

const (
	inExtras storage = iota + 1
	inHardware
)

func (r *row) names(place Source) []string {
	return strings.Fields(map[Source]string{
		ExtraSpec: r.specs, ImageProperty: r.properties, AggregateKey: r.aggregate, Hint: r.hints,
	}[place])
}

type pattern struct {
	*regexp.Regexp
	row *row
}

var patterns = sync.OnceValue(func() map[Source][]pattern {
	all := map[Source][]pattern{}
	for _, place := range []Source{ExtraSpec, ImageProperty, AggregateKey, Hint} {
		for _, r := range table() {
			if names := r.names(place); len(names) > 0 {
				either := strings.NewReplacer(`\*`, ".*", " ", "|").Replace(regexp.QuoteMeta(strings.Join(names, " ")))
				all[place] = append(all[place], pattern{regexp.MustCompile(`(?s)^(` + either + `)$`), &r})
			}
		}
	}
	return all
})

// find returns the first row that matches a key, or nil for a free-form key.
func find(place Source, key string) *row {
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

// AskScheduler fetches the scheduler's filters and weighers. It is called only for a demand that depends on
// them.
type AskScheduler func() (Scheduler, error)

// Check refuses the first of the pairs that would not be honoured. An empty value asks for nothing.
func Check(place Source, pairs map[string]string, ask AskScheduler) error {
	ask = sync.OnceValues(ask)
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		why, err := refusalReason(place, key, pairs[key], ask)
		if err != nil {
			return err
		}
		if why != "" {
			return refuse(place, key, pairs[key], why)
		}
	}
	return nil
}

func refuse(place Source, key, value, why string) error {
	return fault.New(fault.Invalid, "Ferry cannot honour the %s %.80s=%.40q: %s.", place, key, value, why)
}

// refusalReason says why a demand is refused. It returns "" if the demand is honoured.
func refusalReason(place Source, key, value string, ask AskScheduler) (string, error) {
	r := find(place, key)
	switch {
	case r == nil || strings.TrimSpace(value) == "":
		return "", nil
	case r.takes.accepts(value):
		return keyRefusalReason(place, key, ask)
	case r.filter != "":
		scheduler, err := ask()
		if slices.Contains(scheduler.Filters, r.filter) {
			return "", err
		}
		return "it needs the filter " + r.filter + ", which the scheduler does not run", err
	case r.lacks == "":
		return "it must be " + r.takes.description, nil
	case r.takes.description != "":
		return r.lacks + "; it may only be " + r.takes.description, nil
	}
	return r.lacks, nil
}

// assumeAllFilters is an AskScheduler that claims that every filter runs. It is for checking demands that
// have been accepted before.
func assumeAllFilters() (Scheduler, error) {
	var all Scheduler
	for _, r := range table() {
		all.Filters = append(all.Filters, r.filter)
	}
	return all, nil
}

// split separates the honoured keys of a flavor or an image from the refused ones. It leaves out free-form
// keys.
func split(place Source, pairs map[string]string) (honoured map[string]string, refused []string) {
	honoured = map[string]string{}
	for key, value := range pairs {
		why, _ := refusalReason(place, key, value, assumeAllFilters)
		value = strings.TrimSpace(value)
		if why != "" {
			refused = append(refused, key)
		} else if value != "" && find(place, key) != nil {
			honoured[key] = value
		}
	}
	slices.Sort(refused)
	return honoured, refused
}

// Refused lists the keys of a flavor or an image that Check would refuse, whatever filters the scheduler
// runs.
func Refused(place Source, pairs map[string]string) []string {
	_, refused := split(place, pairs)
	return refused
}
