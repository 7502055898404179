package serverapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/cloud"
)

const namedHostVersion = 74

// placementFields are the keys of a create request that say where the server should run.
type placementFields struct {
	Zone *string `json:"availability_zone"`
	Host *string `json:"host"`
	// Node is another name for the host, since each has one hypervisor.
	Node *string `json:"hypervisor_hostname"`
}

// placementOptions combines the fields with the scheduler hints. Nova accepts hints under two keys, so there
// is a set for each.
func (f placementFields) placementOptions(
	r *nova.Request, hintSets ...map[string]json.RawMessage,
) (cloud.PlacementOptions, error) {
	for field, value := range map[string]*string{
		"availability_zone": f.Zone, "host": f.Host, "hypervisor_hostname": f.Node,
	} {
		if value != nil && *value == "" {
			return cloud.PlacementOptions{}, rest.Invalid(field, "it must not be empty")
		}
	}
	if f.Host != nil && f.Node != nil && *f.Host != *f.Node {
		return cloud.PlacementOptions{}, rest.Invalid("hypervisor_hostname",
			"a host has one hypervisor, which has the host's name")
	}
	hints := map[string][]string{}
	for _, given := range hintSets {
		for _, key := range slices.Sorted(maps.Keys(given)) {
			hints[key] = append(hints[key], hintValues(given[key])...)
		}
	}
	host := cmp.Or(f.Host, f.Node)
	options, err := cloud.ParsePlacementOptions(r.Caller, *cmp.Or(f.Zone, new("")), *cmp.Or(host, new("")), hints)
	return options, cmp.Or(r.Needs(namedHostVersion, "host", host != nil), err)
}

// hintValues reads a string or a list of strings. Any other value is kept as JSON text, for a plugin to read.
func hintValues(encoded json.RawMessage) []string {
	var one string
	if json.Unmarshal(encoded, &one) == nil {
		return []string{one}
	}
	var many []string
	if json.Unmarshal(encoded, &many) == nil {
		return many
	}
	return []string{string(encoded)}
}
