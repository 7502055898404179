//go:build bench

package drain_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/scheduler/pipeline"
	"github.com/ferry/ferry/scheduler/planner"
)

const servers = 40

// planTimer returns a function that times the plan for draining one host. A quarter of the host's servers are
// in an anti-affinity group, and a tenth are in an affinity group.
func planTimer(t *testing.T, hosts int) func() time.Duration {
	p, err := pipeline.New(config.Default().Scheduler, pipeline.Plugins{})
	require.NoError(t, err)
	all := make([]pipeline.Host, hosts)
	for i := range all {
		all[i] = pipeline.Host{
			Name:    fmt.Sprintf("host%04d", i),
			Up:      true,
			Enabled: true,
			Total:   cloud.Resources{VCPUs: 64, RAMMiB: 262144, DiskGiB: 4000},
			Used:    cloud.Resources{VCPUs: 100, RAMMiB: int64(200000 + i*7919%150000), DiskGiB: 2000},
		}
	}
	fleet, source := p.NewFleet(all), all[0].Name
	return func() time.Duration {
		groups := map[string]cloud.Group{
			"apart": {Policy: cloud.AntiAffinity, MaxPerHost: 2}, "together": {Policy: cloud.Affinity},
		}
		for name, group := range groups {
			group.Members = map[string][]string{}
			groups[name] = group
		}
		requests := make([]pipeline.Request, servers)
		for i := range requests {
			r := &requests[i]
			r.ServerID, r.Source = fmt.Sprint(i), &wire.Source{Host: source}
			r.Needs = cloud.Resources{VCPUs: 2, RAMMiB: int64(1024 << (i % 4)), DiskGiB: 40}
			r.Hints.Group = map[bool]string{true: "apart"}[i%4 == 0]
			if i%10 == 1 {
				r.Hints.Group = "together"
			}
			r.Group = groups[r.Hints.Group]
			if r.Hints.Group != "" {
				r.Group.Members[source] = append(r.Group.Members[source], r.ServerID)
			}
		}
		began := time.Now()
		assignments, err := planner.Plan(t.Context(), p, fleet, wire.BatchPlacement{Empty: []string{source}}, requests)
		took := time.Since(began)
		require.NoError(t, err)
		require.Len(t, slices.DeleteFunc(assignments, func(h wire.Assignment) bool { return h.To == "" }), servers)
		return took
	}
}

func TestPlanningADrainGrowsNoFasterThanTheFleet(t *testing.T) {
	const runs = 301
	small, large := planTimer(t, 100), planTimer(t, 1000)
	var among100, among1000 []time.Duration
	for range runs {
		among100, among1000 = append(among100, small()), append(among1000, large())
	}
	slices.Sort(among100)
	slices.Sort(among1000)
	ratio := float64(among1000[runs/2]) / float64(among100[runs/2])
	t.Logf("%d servers, median of %d: %s among 100 hosts, %s among 1,000: %.1f times",
		servers, runs, among100[runs/2], among1000[runs/2], ratio)
	assert.LessOrEqual(t, ratio, 15.0)
}
