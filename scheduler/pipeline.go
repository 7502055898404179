// Package scheduler picks hosts for servers: filters rule hosts out, weighers rank the rest, and a
// refusal says why each host was ruled out. Not for import by other programs.
package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
)

// host is the scheduler's view of one host.
type host struct {
	name, zone string
	// aggregateZone is "" for a host that is in the default zone only for want of another.
	aggregateZone string
	up, enabled   bool
	room          cloud.Capacity
	numInstances  int64
	facts         cloud.HostFacts
}

// A check judges one host for one request. It runs for every host, so it neither formats nor allocates.
type check func(*host) verdict

// A filter does a request's share of the work once, and returns nil if it would pass every host.
type filter func(*wire.Placement) check

// pipeline is the pure core: it reads no database and keeps nothing between requests.
type pipeline struct {
	filters       []filter
	ramMultiplier float64
}

func newPipeline(cfg config.Scheduler) (*pipeline, error) {
	p := &pipeline{
		filters:       []filter{namedHostFilter, sourceFilter, deniedFilter},
		ramMultiplier: float64(cfg.RAMWeightMultiplier),
	}
	for _, name := range cfg.EnabledFilters {
		f, known := filtersByName[name]
		if !known {
			return nil, fmt.Errorf("scheduler.enabled_filters: unknown filter %q; did you mean %q?",
				name, config.Nearest(name, slices.Sorted(maps.Keys(filtersByName))))
		}
		p.filters = append(p.filters, f)
	}
	return p, nil
}

// weighed is a host that passed.
type weighed struct {
	*host
	weight float64
}

// rank returns the hosts that pass, best first, or a fault.NoHost that gives the reasons.
func (p *pipeline) rank(hosts []host, request *wire.Placement) ([]weighed, error) {
	var checks []check
	for _, prepare := range p.filters {
		if c := prepare(request); c != nil {
			checks = append(checks, c)
		}
	}
	var passed []weighed
	for i := range hosts {
		if judge(&hosts[i], checks).passes() {
			passed = append(passed, weighed{host: &hosts[i]})
		}
	}
	if len(passed) == 0 {
		return nil, explainRefusal(hosts, checks)
	}
	weighRAM(passed, p.ramMultiplier)
	slices.SortStableFunc(passed, func(a, b weighed) int {
		return cmp.Or(cmp.Compare(preference(b.host, request), preference(a.host, request)), cmp.Compare(b.weight, a.weight))
	})
	return passed, nil
}

// judge returns the first refusal.
func judge(h *host, checks []check) verdict {
	for _, c := range checks {
		if v := c(h); !v.passes() {
			return v
		}
	}
	return verdict{}
}

// preference outranks every weight: it puts the source first when the server would rather stay.
func preference(h *host, request *wire.Placement) int {
	if s := request.Source; s != nil && s.Stay == wire.StayPrefer && s.Host == h.name {
		return 1
	}
	return 0
}

// weighRAM is Nova's RAMWeigher: free RAM, with no ratio, as a share of the most that any host has.
func weighRAM(hosts []weighed, multiplier float64) {
	free := func(h *host) int64 { return max(h.room.Total.RAMMiB-h.room.Used.RAMMiB, 0) }
	var most int64
	for _, h := range hosts {
		most = max(most, free(h.host))
	}
	if most == 0 || len(hosts) == 1 {
		return
	}
	for i := range hosts {
		hosts[i].weight += multiplier * float64(free(hosts[i].host)) / float64(most)
	}
}
