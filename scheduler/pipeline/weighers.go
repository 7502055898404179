package pipeline

import (
	"context"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
)

// A weigher gives each host a raw number. A higher number is better.
type weigher struct {
	name       string
	multiplier func(*config.Scheduler) config.Number
	// raw returns the numbers indexed by host id, or nil if the weigher does not apply to this request.
	raw func(*decision) []float64
	// fromZero scales the numbers from 0 rather than from the smallest, so that equal hosts all score 1.
	fromZero bool
}

const weigherCount = 7

// weighers are summed in the same order as in Nova, so that the sums round the same way and ties stay ties.
var weighers = [weigherCount]weigher{
	{"ram", func(s *config.Scheduler) config.Number { return s.RAMWeightMultiplier }, fromColumn(freeRAM), true},
	{"cpu", func(s *config.Scheduler) config.Number { return s.CPUWeightMultiplier }, fromColumn(freeCPU), true},
	{"disk", func(s *config.Scheduler) config.Number { return s.DiskWeightMultiplier }, fromColumn(freeDisk), true},
	{"io_ops", func(s *config.Scheduler) config.Number { return s.IOOpsWeightMultiplier }, fromColumn(ioOps), true},
	{
		"soft_affinity", func(s *config.Scheduler) config.Number { return s.SoftAffinityWeightMultiplier },
		members(cloud.SoftAffinity, 1), false,
	},
	{
		"soft_anti_affinity", func(s *config.Scheduler) config.Number { return s.SoftAntiAffinityWeightMultiplier },
		members(cloud.SoftAntiAffinity, -1), false,
	},
	{"base_image", func(s *config.Scheduler) config.Number { return s.BaseImageWeightMultiplier }, holdsBase, true},
}

func fromColumn(c column) func(*decision) []float64 {
	return func(d *decision) []float64 { return d.fleet.columns[c] }
}

func members(policy cloud.Policy, each float64) func(*decision) []float64 {
	return func(d *decision) []float64 {
		if d.request.Group.Policy != policy {
			return nil
		}
		clear(d.raw)
		for host, servers := range d.request.Group.Members {
			if i, known := d.fleet.byName[host]; known {
				d.raw[i] = each * float64(len(servers))
			}
		}
		return d.raw
	}
}

func holdsBase(d *decision) []float64 {
	for _, i := range d.passed {
		d.raw[i] = float64(bit(slices.Contains(d.fleet.entries[i].Facts.Bases, d.request.Base)))
	}
	return d.raw
}

// weigh sets the weight of each host that passed. A lone host is not weighed.
func (d *decision) weigh(ctx context.Context) error {
	d.weights = d.weights[:len(d.passed)]
	clear(d.weights)
	if len(d.passed) < 2 {
		return nil
	}
	for w := range weighers {
		if !d.fleet.weighs[w] {
			continue
		}
		if raw := weighers[w].raw(d); raw != nil {
			d.add(weighers[w].name, raw, d.fleet.columns[multipliers+column(w)], weighers[w].fromZero)
		}
	}
	return d.weighByPlugins(ctx)
}

// add scales the raw numbers of the hosts that passed to the range 0 to 1, applies the multipliers, and adds
// the results to the weights.
func (d *decision) add(name string, raw, multipliers []float64, fromZero bool) {
	least, most := bounds(raw, d.passed)
	if fromZero {
		least = 0
	}
	span := most - least
	if span == 0 {
		span = 1 // every host then scores 0
	}
	// The conversion keeps the compiler from using a fused multiply-add, which would round differently.
	score := func(i id) float64 { return float64(multipliers[i] * ((raw[i] - least) / span)) }
	weights := d.weights[:len(d.passed)]
	for k, i := range d.passed {
		weights[k] += score(i)
	}
	for k := range d.scores {
		i := d.passed[k]
		d.scores[k] = append(d.scores[k], wire.Score{Weigher: name, Raw: raw[i], Value: score(i) + 0})
	}
}

func bounds(numbers []float64, ids []id) (least, most float64) {
	least, most = numbers[ids[0]], numbers[ids[0]]
	for _, i := range ids {
		// The built-in min and max are slower because they handle NaN, which cannot occur here.
		if n := numbers[i]; n > most {
			most = n
		} else if n < least {
			least = n
		}
	}
	return least, most
}
