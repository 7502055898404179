package pipeline

import (
	"maps"
	"slices"
	"strings"
)

const tenantKey = "filter_tenant_id"

// aggregateSpecsFilter is AggregateInstanceExtraSpecsFilter. Each extra spec that is in this filter's scope,
// or has no scope, must match one item of the host's aggregate metadata.
func aggregateSpecsFilter(f *Fleet, r *Request) (checks []check) {
	for _, key := range slices.Sorted(maps.Keys(r.ExtraSpecs)) {
		name, scoped := strings.CutPrefix(key, "aggregate_instance_extra_specs:")
		if !scoped && strings.Contains(key, ":") {
			continue
		}
		matches := parseSpec(r.ExtraSpecs[key])
		checks = append(checks, specCheck(key, r.ExtraSpecs[key],
			f.byAttribute(metadataAttribute, func(e *entry) bool { return slices.ContainsFunc(e.metadata[name], matches) }),
			func(e *entry) string { return strings.Join(texts(e.metadata[name]), ", ") }))
	}
	return checks
}

// allowedProjects returns the projects that the host is reserved for. It reads every key that starts with
// tenantKey, because one metadata value has room for only a few ids.
func (e *entry) allowedProjects() (projects []string) {
	for _, key := range slices.Sorted(maps.Keys(e.metadata)) {
		if strings.HasPrefix(key, tenantKey) {
			projects = append(projects, texts(e.metadata[key])...)
		}
	}
	return projects
}

// tenancyFilter is AggregateMultiTenancyIsolation. If a host's aggregates name projects, only those projects
// may use it.
func tenancyFilter(f *Fleet, r *Request) []check {
	return []check{{
		keep: f.byAttribute(metadataAttribute, func(e *entry) bool {
			projects := e.allowedProjects()
			return len(projects) == 0 || slices.Contains(projects, r.ProjectID)
		}),
		summary: "is kept for other projects",
		reason:  func(e *entry) string { return "is kept for the projects " + strings.Join(e.allowedProjects(), ", ") },
	}}
}

func texts(values []value) []string {
	list := make([]string, len(values))
	for i, v := range values {
		list[i] = v.text
	}
	return list
}
