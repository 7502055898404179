package cases

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/scheduler/pipeline"
)

// tolerance is how far a weight may be from the expected one.
const tolerance = 1e-9

// Trial is a case that is ready to run, with the same pipeline, fleet and request types that the service
// uses.
type Trial struct {
	*Case
	pipeline *pipeline.Pipeline
	fleet    *pipeline.Fleet
	request  pipeline.Request
}

// Prepare checks the case's values, and builds its pipeline with the given plugins added.
func (c *Case) Prepare(plugins pipeline.Plugins) (t *Trial, err error) {
	cfg := config.Default()
	c.Config.apply(&cfg.Scheduler)
	if err := cmp.Or(cfg.Validate(), c.Request.check()); err != nil {
		return nil, err
	}
	t = &Trial{Case: c, request: c.Request.read()}
	t.pipeline, err = pipeline.New(cfg.Scheduler, plugins)
	if err != nil {
		return nil, err
	}
	hosts, seen := make([]pipeline.Host, len(c.Hosts)), map[string]bool{}
	for i, h := range c.Hosts {
		if h.Name == "" || seen[h.Name] {
			return nil, fmt.Errorf("host %d: its name %q is empty, or another's too", i+1, h.Name)
		}
		hosts[i], err = h.read(c.Config.DefaultZone)
		if err != nil {
			return nil, fmt.Errorf("host %s: %w", h.Name, err)
		}
		seen[h.Name] = true
		if len(h.GroupMembers) > 0 && c.Request.Group != nil {
			t.request.Group.Members[h.Name] = h.GroupMembers
		}
	}
	t.fleet = t.pipeline.NewFleet(hosts)
	return t, nil
}

func (s *settings) apply(cfg *config.Scheduler) {
	cfg.EnabledFilters, cfg.DefaultZone = s.EnabledFilters, s.DefaultZone
	cfg.MaxIOOpsPerHost, cfg.MaxInstancesPerHost = s.MaxIOOps, s.MaxInstances
	for written, configured := range s.numbers(cfg) {
		*configured = config.Number(*written)
	}
}

func (h *host) read(defaultZone string) (pipeline.Host, error) {
	read := pipeline.Host{
		Name: h.Name, Up: h.Up == nil || *h.Up, Enabled: h.Enabled == nil || *h.Enabled,
		Total: size{h.VCPUs, h.MemoryMB, h.DiskGB}.read(), Used: size{h.VCPUsUsed, h.MemoryMBUsed, h.DiskGBUsed}.read(),
		Instances: h.NumInstances, IOOps: h.NumIOOps, Aggregates: h.Aggregates,
		Facts: hostfacts.Facts{
			HypervisorType: h.HypervisorType, HypervisorVersion: h.HypervisorVersion, CPU: h.CPU,
			Ratios: cloud.Ratios(h.ratios), Bases: h.BaseImages, Offers: slices.Sorted(slices.Values(h.Traits)),
		},
	}
	if h.Zone != defaultZone {
		read.Zone = h.Zone
	}
	for _, triple := range h.Supported {
		if len(triple) != 3 {
			return read, fmt.Errorf("supported_instances has %q, which is not [arch, hypervisor, vm mode]", triple)
		}
		read.Facts.Supported = append(read.Facts.Supported,
			hostfacts.GuestType{Arch: triple[0], Hypervisor: triple[1], Mode: triple[2]})
	}
	return read, cmp.Or(
		inRange(h.VCPUs, h.MemoryMB, h.DiskGB, h.VCPUsUsed, h.MemoryMBUsed, h.DiskGBUsed, h.NumInstances, h.NumIOOps),
		inRange(h.ratios.CPU, h.RAM, h.Disk))
}

func inRange[N int64 | float64](numbers ...N) error {
	for _, n := range numbers {
		if n < 0 || n > cloud.MaxSetting {
			return fmt.Errorf("it has the number %v, but sizes, counts and ratios run from 0 to %g", n, cloud.MaxSetting)
		}
	}
	return nil
}

func (s size) read() cloud.Resources {
	return cloud.Resources{VCPUs: s.VCPUs, RAMMiB: s.MemoryMB, DiskGiB: s.RootGB}
}

func (r *request) check() error {
	if r.Group != nil && !r.Group.Policy.Known() {
		return fmt.Errorf("request: %q is not a server group's policy", r.Group.Policy)
	}
	if r.Source != nil &&
		!slices.Contains([]wire.SameHostPolicy{wire.StayNever, wire.StayAllow, wire.StayPrefer}, r.Source.SameHost) {
		return errors.New("request: source.same_host must be never, allow or prefer")
	}
	if err := inRange(r.Flavor.VCPUs, r.Flavor.MemoryMB, r.Flavor.RootGB); err != nil {
		return fmt.Errorf("request.flavor: %w", err)
	}
	return nil
}

func (r *request) read() pipeline.Request {
	read := pipeline.Request{
		Placement: wire.Placement{
			ServerID:        r.Instance,
			ProjectID:       r.Project,
			FlavorName:      r.Flavor.Name,
			Needs:           r.Flavor.read(),
			ExtraSpecs:      r.Flavor.ExtraSpecs,
			ImageProperties: r.ImageProperties,
			Base:            r.BaseImage,
			Traits:          hosttrait.Set(r.Traits),
			Forbidden:       r.Forbidden,
			Zone:            r.Zone,
			Host:            r.Host,
			Hints:           cloud.Hints{Other: r.Hints},
		},
		SameHosts: r.SameHosts, DifferentHosts: r.DifferentHosts, IgnoreHosts: r.IgnoreHosts,
	}
	if r.Group != nil {
		read.Group = cloud.Group{Policy: r.Group.Policy, MaxPerHost: r.Group.MaxPerHost, Members: map[string][]string{}}
	}
	if r.Source != nil {
		read.Source = &wire.Source{Host: r.Source.Host, Held: r.Source.read(), Stay: r.Source.SameHost}
	}
	return read
}

// Decide makes the decision once, as the service does. If no host fits, it returns no hosts and no error.
func (t *Trial) Decide(ctx context.Context) ([]wire.Candidate, error) {
	best, err := t.pipeline.Decide(ctx, t.fleet, &t.request)
	if fault.Is(err, fault.NoHost) {
		return nil, nil
	}
	return best, err
}

// Explain makes the decision, and also returns the verdict on every host.
func (t *Trial) Explain(ctx context.Context) (Result, wire.Explanation, error) {
	ranking, err := t.pipeline.Explain(ctx, t.fleet, &t.request)
	result := Result{Name: t.Name, Passed: []string{}, Weights: map[string]float64{}, Order: []string{}}
	for _, verdict := range ranking.Explanation.Hosts {
		if verdict.Filter == "" {
			result.Order, result.Weights[verdict.Host] = append(result.Order, verdict.Host), verdict.Weight
		}
	}
	for _, h := range t.Hosts {
		if _, passed := result.Weights[h.Name]; passed {
			result.Passed = append(result.Passed, h.Name)
		}
	}
	return result, ranking.Explanation, err
}

// Compare returns an error that says how a result differs from the expected one. A case with no expected
// result accepts any.
func (c *Case) Compare(got Result) error {
	want := c.Expected
	switch {
	case want == nil:
	case !slices.Equal(got.Passed, want.Passed):
		return fmt.Errorf("passed is %v, and %v is expected", got.Passed, want.Passed)
	case !maps.EqualFunc(got.Weights, want.Weights, func(a, b float64) bool { return math.Abs(a-b) <= tolerance }):
		return fmt.Errorf("weights is %v, and %v is expected", got.Weights, want.Weights)
	case !slices.Equal(got.Order, want.Order):
		return fmt.Errorf("order is %v, and %v is expected", got.Order, want.Order)
	}
	return nil
}
