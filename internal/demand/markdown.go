package demand

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud/hostfacts"
)

func code(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return "`" + strings.Join(names, "`, `") + "`"
}

func (r *row) outcome() (takes, effect string) {
	switch {
	case r.filter != "" && r.does == "":
		return "none", "Refused, unless a scheduler plugin is named `" + r.filter + "`."
	case r.filter != "" && r.takes.description != "":
		return r.takes.description + "; others with `" + r.filter + "`", r.does
	case r.filter != "":
		return "any, with `" + r.filter + "`", r.does
	case r.does != "":
		return r.takes.description, r.does
	case r.takes.description != "":
		return r.takes.description, "Any other value is refused: " + r.lacks + "."
	}
	return "none", "Refused: " + r.lacks + "."
}

// Markdown renders the tables of docs/demands.md.
func Markdown() string {
	var out strings.Builder
	line := func(cells ...string) { fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | ")) }
	section := func(title string, columns ...string) {
		fmt.Fprintf(&out, "\n## %s\n\n", title)
		line(columns...)
		fmt.Fprintf(&out, "|%s\n", strings.Repeat("---|", len(columns)))
	}
	rows := func(title string, all []row, places ...Source) {
		var columns []string
		for _, place := range places {
			columns = append(columns, string(place))
		}
		section(title, append(columns, "values honoured", "effect")...)
		for _, r := range all {
			var cells []string
			for _, place := range places {
				cells = append(cells, code(r.names(place)))
			}
			takes, effect := r.outcome()
			if strings.Join(cells, "") != "" {
				line(append(cells, takes, effect)...)
			}
		}
	}
	rows("The guest", guestRows, ExtraSpec, ImageProperty)
	rows("The host", placementRows, ExtraSpec, ImageProperty)
	rows("What Ferry lacks", unsupportedRows, ExtraSpec, ImageProperty)
	rows("Other keys", otherRows, ExtraSpec, ImageProperty)
	rows("Aggregates", placementRows, AggregateKey)
	rows("Scheduler hints", placementRows, Hint)

	section("Lists", "route", "filters", "sort keys", "refused", "any other key")
	for _, l := range Lists {
		other := map[int]string{0: "is refused", never: "is ignored, as in Nova"}[l.StrictFrom]
		if l.Properties {
			other = "filters by that property"
		}
		line(code([]string{l.Path}), code(l.Filters), code(l.Sorts), code(slices.Sorted(maps.Keys(l.Refused))),
			cmp.Or(other, fmt.Sprintf("is refused from 2.%d on, as in Nova", l.StrictFrom)))
	}
	fmt.Fprintf(&out, "\n## Traits that hosts report\n\n%s.\n", code(hostfacts.ReportableTraits()))
	return out.String()
}
