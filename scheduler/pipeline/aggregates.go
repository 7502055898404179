package pipeline

import (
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

// keptForProjects reads every key that starts with tenantKey, since one value holds only a few ids.
func (e *entry) keptForProjects() (projects []string) {
	for _, key := range slices.Sorted(maps.Keys(e.metadata)) {
		if strings.HasPrefix(key, tenantKey) {
			projects = append(projects, texts(e.metadata[key])...)
		}
	}
	return projects
}

// tenancyFilter keeps a host whose aggregates name projects for those projects.
func tenancyFilter(f *Fleet, r *Request) []check {
	return []check{{
		keep: f.byTrait(metadataTrait, func(e *entry) bool {
			projects := e.keptForProjects()
			return len(projects) == 0 || slices.Contains(projects, r.ProjectID)
		}),
		summary: "is kept for other projects",
		reason:  func(e *entry) string { return "is kept for the projects " + strings.Join(e.keptForProjects(), ", ") },
	}}
}

func texts(values []value) []string {
	list := make([]string, len(values))
	for i, v := range values {
		list[i] = v.text
	}
	return list
}
