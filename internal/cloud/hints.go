package cloud

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

// Hints are stored with the server and sent with each request for a host, so they are bounded.
const (
	maxHintValues = 1000
	maxHintLength = 4096
	maxHintBytes  = 64 << 10
)

var uuidPattern = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// PlacementOptions say where the creator of a server wants it to run.
type PlacementOptions struct {
	Zone string `json:"zone,omitempty"`
	// Host may be set only by administrators. It applies to the build, and not to later moves.
	Host string `json:"host,omitempty"`
	// ZoneOfHost asks for whichever zone Host is in, which is what ZONE:HOST means.
	ZoneOfHost bool  `json:"zone_of_host,omitempty"`
	Hints      Hints `json:"hints,omitzero"`
}

// Hints are a server's scheduler hints. They apply to its build and to every move.
type Hints struct {
	// Group is a server group's id; SameHost and DifferentHost hold servers' ids.
	Group         string   `json:"group,omitempty"`
	SameHost      []string `json:"same_host,omitempty"`
	DifferentHost []string `json:"different_host,omitempty"`
	// Other holds the remaining hints, which only plugins read.
	Other map[string][]string `json:"other,omitempty"`
}

// IsZero reports whether there are none.
func (h Hints) IsZero() bool {
	return h.Group == "" && len(h.SameHost)+len(h.DifferentHost)+len(h.Other) == 0
}

// Pairs maps each hint to its values, joined with commas.
func (h Hints) Pairs() map[string]string {
	pairs := map[string]string{
		"group": h.Group, "same_host": strings.Join(h.SameHost, ","), "different_host": strings.Join(h.DifferentHost, ","),
	}
	for key, values := range h.Other {
		pairs[key] = strings.Join(values, ",")
	}
	return pairs
}

// ParsePlacementOptions checks the syntax of a caller's zone, host and hints. zone may be Nova's ZONE:HOST or
// ZONE:HOST:NODE.
func ParsePlacementOptions(
	caller Caller, zone, host string, hints map[string][]string,
) (options PlacementOptions, err error) {
	options = PlacementOptions{Zone: zone, Host: host}
	if parts := strings.Split(zone, ":"); len(parts) > 1 {
		named, node := parts[1], parts[len(parts)-1]
		options = PlacementOptions{Host: cmp.Or(named, node), ZoneOfHost: parts[0] != ""}
		switch {
		case len(parts) > 3 || options.Host == "" || node != "" && node != options.Host:
			return options, fault.New(fault.Invalid,
				"The availability zone %q must be ZONE or ZONE:HOST. A zone's name holds no colon.", zone)
		case host != "":
			return options, fault.New(fault.Invalid, "Name the host once: in host, or in the availability zone.")
		}
	}
	if options.Host != "" && !caller.Admin() {
		return options, fault.New(fault.Forbidden,
			"Policy doesn't allow this request: only an administrator may name a server's host.")
	}
	options.Hints, err = parseHints(hints)
	return options, cmp.Or(CheckText("availability_zone", options.Zone, MaxNameLength),
		CheckText("host", options.Host, MaxNameLength), err)
}

func parseHints(given map[string][]string) (h Hints, err error) {
	total, bytes := 0, 0
	for _, key := range slices.Sorted(maps.Keys(given)) {
		values := given[key]
		total += max(len(values), 1)
		if total > maxHintValues {
			return h, fault.New(fault.Invalid, "Scheduler hints may hold at most %d values.", maxHintValues)
		}
		bytes += len(key) + len(strings.Join(values, ""))
		if bytes > maxHintBytes {
			return h, fault.New(fault.Invalid, "Scheduler hints may hold at most %d KiB in all.", maxHintBytes>>10)
		}
		switch key {
		case "group":
			values, err = parseHintIDs(key, values)
			if err == nil && len(values) != 1 {
				return h, fault.New(fault.Invalid, "The scheduler hint group must be one server group's id.")
			}
			h.Group = strings.Join(values, "")
		case "same_host":
			h.SameHost, err = parseHintIDs(key, values)
		case "different_host":
			h.DifferentHost, err = parseHintIDs(key, values)
		default:
			if h.Other == nil {
				h.Other = map[string][]string{}
			}
			h.Other[key] = append([]string{}, values...)
			err = cmp.Or(CheckName("a scheduler hint's key", key),
				CheckText("the scheduler hint "+key, strings.Join(values, ""), maxHintLength))
		}
		if err != nil {
			return h, err
		}
	}
	return h, nil
}

func parseHintIDs(key string, values []string) ([]string, error) {
	ids := make([]string, len(values))
	for i, value := range values {
		ids[i] = strings.ToLower(value)
		if !uuidPattern.MatchString(ids[i]) {
			return nil, fault.New(fault.Invalid, "The scheduler hint %s has %.60q, which is not a UUID.", key, value)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ids))), nil
}
