// Package pipeline is the scheduler's pure core: filters rule hosts out, weighers rank the rest, and
// a refusal says why. It reads no database and keeps nothing between requests, so a planner can ask
// it about fleets that do not exist yet. Not for import by other programs.
package pipeline

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/wire"
)

// Candidates is the most hosts that a decision returns. The later ones are used when a claim loses a race.
const Candidates = 3

// Pipeline is a choice of filters and weighers. It is safe for concurrent use.
type Pipeline struct {
	cfg     config.Scheduler
	filters []filter
	plugins Plugins
}

// New builds a pipeline, and refuses an unknown name among the enabled filters. Plugin filters run after the
// built-in ones, whether or not scheduler.enabled_filters names them.
func New(cfg config.Scheduler, plugins Plugins) (*Pipeline, error) {
	p := &Pipeline{cfg: cfg, filters: slices.Clone(rules), plugins: plugins}
	if err := plugins.checkNames(); err != nil {
		return nil, err
	}
	var known []string
	for _, f := range filters {
		known = append(known, f.name)
	}
	for _, f := range plugins.Filters {
		known = append(known, f.Name)
	}
	for _, name := range cfg.EnabledFilters {
		at := slices.Index(known, name)
		switch {
		case at < 0:
			return nil, fmt.Errorf("scheduler.enabled_filters: unknown filter %q; %s", name, config.Suggest(name, known))
		case at < len(filters):
			p.filters = append(p.filters, filters[at])
		}
	}
	return p, nil
}

// Settings returns the pipeline's settings, with only built-in filters among the enabled ones.
func (p *Pipeline) Settings() config.Scheduler {
	cfg := p.cfg
	cfg.EnabledFilters = config.List{}
	for _, f := range p.filters[len(rules):] {
		cfg.EnabledFilters = append(cfg.EnabledFilters, f.name)
	}
	return cfg
}

// Describe names the filters and the weighers that run.
func (p *Pipeline) Describe() demand.Scheduler {
	described := demand.Scheduler{Filters: p.Settings().EnabledFilters}
	for _, f := range p.plugins.Filters {
		described.Filters = append(described.Filters, f.Name)
	}
	for _, w := range weighers {
		described.Weighers = append(described.Weighers, w.name)
	}
	for _, w := range p.plugins.Weighers {
		described.Weighers = append(described.Weighers, w.Name)
	}
	return described
}

// decision is one run of a request over a fleet.
type decision struct {
	plugins *Plugins
	fleet   *Fleet
	request *Request
	checks  []check
	// scores, when it is not nil, collects each weigher's part of each weight.
	scores [][]wire.Score
	*scratch
}

// scratch holds buffers that decisions reuse through a pool. Nothing in it is read before it is written.
type scratch struct {
	// passed lists the hosts that are still in the running, in the fleet's order. weights is parallel to it.
	passed  []id
	weights []float64
	// raw holds a weigher's raw numbers, indexed by host id.
	raw []float64
}

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

func (p *Pipeline) begin(f *Fleet, r *Request) *decision {
	d := &decision{plugins: &p.plugins, fleet: f, request: r, scratch: scratchPool.Get().(*scratch)}
	n := len(f.entries)
	d.passed = append(d.passed[:0], f.allIDs...)
	d.weights, d.raw = slices.Grow(d.weights[:0], n), slices.Grow(d.raw[:0], n)[:n]
	d.checks = make([]check, 0, len(p.filters))
	for _, filter := range p.filters {
		for _, c := range filter.prepare(f, r) {
			c.filter = filter.name
			d.checks = append(d.checks, c)
		}
	}
	return d
}

func (d *decision) end() { scratchPool.Put(d.scratch) }

func (d *decision) filter(ctx context.Context) error {
	for _, c := range d.checks {
		d.passed = c.keep(d.passed)
	}
	return d.filterByPlugins(ctx)
}

// Decide considers every host and returns the best few, best first, or a fault.NoHost that gives the reasons.
func (p *Pipeline) Decide(ctx context.Context, f *Fleet, r *Request) ([]wire.Candidate, error) {
	d := p.begin(f, r)
	defer d.end()
	if err := d.filter(ctx); err != nil {
		return nil, err
	}
	if len(d.passed) == 0 {
		return nil, d.noHost(d.refusals())
	}
	if err := d.weigh(ctx); err != nil {
		return nil, err
	}
	return d.candidates(), nil
}

// preferred returns the position in passed of the host that comes first whatever its weight, or -1. That is the
// source if the server prefers to stay there. A server with a whole standby stays if it may, and otherwise goes
// to the standby's host.
func (d *decision) preferred() int {
	r := d.request
	hasStandby := r.Standby != nil && r.Standby.Whole
	if r.Source != nil && (r.Source.Stay == wire.StayPrefer || hasStandby) {
		if k, passed := slices.BinarySearch(d.passed, d.fleet.source(r)); passed {
			return k
		}
	}
	if !hasStandby {
		return -1
	}
	i, known := d.fleet.byName[r.Standby.Host]
	if k, passed := slices.BinarySearch(d.passed, i); known && passed {
		return k
	}
	return -1
}

func (d *decision) candidates() []wire.Candidate {
	best := topWeights(d.weights)
	if k := d.preferred(); k >= 0 {
		best = slices.Insert(slices.DeleteFunc(best, func(other int) bool { return other == k }), 0, k)
	}
	candidates := make([]wire.Candidate, min(len(best), Candidates))
	for n := range candidates {
		candidates[n] = d.fleet.candidate(d.passed[best[n]])
	}
	return candidates
}

// topWeights returns the positions of the Candidates highest weights, in one pass. A tie goes to the earlier.
func topWeights(weights []float64) []int {
	best := make([]int, 0, Candidates+1)
	var toBeat float64
	for k, weight := range weights {
		if weight <= toBeat && k >= Candidates {
			continue
		}
		at := len(best)
		for at > 0 && weights[best[at-1]] < weight {
			at--
		}
		best = slices.Insert(best, at, k)
		best = best[:min(len(best), Candidates)]
		toBeat = weights[best[len(best)-1]]
	}
	return best
}
