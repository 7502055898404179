package pipeline

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const tenantKey = "filter_tenant_id"

// aggregateSpecsFilter wants, for each extra spec in its scope or in none, one matching item in the host's metadata.
func aggregateSpecsFilter(f *Fleet, r *Request) (checks []check) {
	for _, key := range slices.Sorted(maps.Keys(r.ExtraSpecs)) {
		name, scoped := strings.CutPrefix(key, "aggregate_instance_extra_specs:")
		if !scoped && strings.Contains(key, ":") {
			continue
		}
		matches := parseSpec(r.ExtraSpecs[key])
		checks = append(checks, specCheck(key, r.ExtraSpecs[key],
			f.byTrait(metadataTrait, func(e *entry) bool { return slices.ContainsFunc(e.metadata[name], matches) }),
			func(e *entry) string { return strings.Join(texts(e.metadata[name]), ", ") }))
	}
	return checks
}

// tenancyFilter keeps a host whose aggregates name projects for those projects.
func tenancyFilter(f *Fleet, r *Request) []check {
	return []check{{
		keep: f.byTrait(metadataTrait, func(e *entry) bool {
			projects, isolated := e.metadata[tenantKey]
			return !isolated || slices.ContainsFunc(projects, func(v value) bool { return v.text == r.ProjectID })
		}),
		summary: "is kept for other projects",
		reason: func(e *entry) string {
			return fmt.Sprintf("is kept for the projects %s", strings.Join(texts(e.metadata[tenantKey]), ", "))
		},
	}}
}

func texts(values []value) []string {
	list := make([]string, len(values))
	for i, v := range values {
		list[i] = v.text
	}
	return list
}
