package pipeline

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

func numberedHosts(n int) []Host {
	hosts := make([]Host, n)
	for i := range hosts {
		hosts[i] = newHost(fmt.Sprintf("h%05d", i), int64(i))
		hosts[i].Aggregates = []Aggregate{{Metadata: map[string]string{"gbps": "fast, 10, 40", tenantKey: "p1,p2"}}}
	}
	return hosts
}

func TestZ4TheGroupsHostIsFoundThoughItRanksLastOfMany(t *testing.T) {
	names, _ := rank(t, numberedHosts(50), Request{
		Placement: wire.Placement{ProjectID: "p1"},
		Group:     cloud.Group{Policy: cloud.Affinity, Members: map[string][]string{"h00049": {"first"}}},
	})
	assert.Equal(t, []string{"h00049"}, names)
}

func TestZ5ALargeSoftGroupLeavesNoTraceOnASmallOne(t *testing.T) {
	explain := func(p *Pipeline, f *Fleet, policy cloud.Policy, host string, members int) wire.Explanation {
		group := cloud.Group{Policy: policy, Members: map[string][]string{host: make([]string, members)}}
		ranking, err := p.Explain(t.Context(), f, &Request{Placement: wire.Placement{ProjectID: "p1"}, Group: group})
		require.NoError(t, err)
		return ranking.Explanation
	}
	for policy, weight := range map[cloud.Policy]float64{cloud.SoftAffinity: 1, cloud.SoftAntiAffinity: 0} {
		p := newPipeline(t, "scheduler.ram_weight_multiplier=0")
		f := p.NewFleet(numberedHosts(4))
		fresh := explain(p, f, policy, "h00002", 1)
		explain(p, f, policy, "h00001", 100)
		assert.Equal(t, fresh, explain(p, f, policy, "h00002", 1))
		for _, v := range fresh.Hosts {
			assert.Equal(t, v.Host == "h00002", v.Weight == weight, "%s: %s weighs %v", policy, v.Host, v.Weight)
		}
	}
}

func TestTheBuiltInFiltersAndWeighersAllocateNothingPerHost(t *testing.T) {
	p := newPipeline(t, "scheduler.cpu_weight_multiplier=1", "scheduler.disk_weight_multiplier=1",
		"scheduler.io_ops_weight_multiplier=-1", "scheduler.base_image_weight_multiplier=1")
	hosts := numberedHosts(2000)
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Name
	}
	members := map[string][]string{"h00001": {"a"}, "h00002": {"b"}}
	fleet := p.NewFleet(hosts)
	for _, policy := range []cloud.Policy{
		cloud.Affinity, cloud.AntiAffinity, cloud.SoftAffinity, cloud.SoftAntiAffinity,
	} {
		request := &Request{
			Placement: wire.Placement{
				ProjectID: "p2",
				Zone:      "nova",
				Needs:     cloud.Resources{VCPUs: 1, RAMMiB: 1, DiskGiB: 1},
				Tried:     []wire.Refusal{{Host: "h00003"}},
				Source:    &wire.Source{Host: "h00004", Stay: wire.StayNever},
				ExtraSpecs: map[string]string{
					"gbps": ">= 25", "capabilities:cpu_info:features": "<all-in> aes avx", "capabilities:free_ram_mb": "s!= 1",
					"capabilities:hypervisor_type": "<or> Xen <or> QEMU",
				},
				ImageProperties: map[string]string{"hw_architecture": "x86_64", "img_hv_requested_version": ">=6,<9"},
			},
			Group:          cloud.Group{Policy: policy, Members: members},
			SameHosts:      names,
			DifferentHosts: names[5:6],
			IgnoreHosts:    names[6:7],
		}
		assert.Less(t, testing.AllocsPerRun(3, func() { p.begin(fleet, request) }), 200.0, "preparing for 2000 hosts")
		d := p.begin(fleet, request)
		assert.Zero(t, testing.AllocsPerRun(3, func() {
			d.passed = append(d.passed[:0], d.fleet.allIDs...)
			if d.filter(t.Context()) != nil || d.weigh(t.Context()) != nil {
				t.Fail()
			}
		}), policy)
		assert.Len(t, d.passed,
			map[cloud.Policy]int{
				cloud.Affinity: 2, cloud.AntiAffinity: 1994, cloud.SoftAffinity: 1996, cloud.SoftAntiAffinity: 1996,
			}[policy])
	}
}

func TestAFleetThatIsChangedBitByBitDecidesLikeANewOne(t *testing.T) {
	p := newPipeline(t)
	name := rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"})
	host := rapid.Custom(func(t *rapid.T) Host {
		h := newHost(name.Draw(t, "name"), rapid.SampledFrom([]int64{0, 1024, 150 << 10}).Draw(t, "used"))
		h.Up, h.IOOps = rapid.Bool().Draw(t, "up"), rapid.Int64Range(0, 8).Draw(t, "io")
		// Change one attribute at a time, because a change to another would rebuild the classes anyway.
		h.Facts.CPU.Model = "new"
		switch rapid.IntRange(0, 6).Draw(t, "oddity") {
		case 0:
			h.Zone = "east"
		case 1:
			h.Facts.CPU.Model = "old"
		case 2:
			h.Facts.HypervisorVersion = 1
		case 3:
			inAggregates(map[string]string{tenantKey: "theirs"})(&h)
		}
		inAggregates(map[string]string{
			"io_ops_weight_multiplier": rapid.SampledFrom([]string{"0", "-3"}).Draw(t, "multiplier"),
		})(&h)
		return h
	})
	rapid.Check(t, func(t *rapid.T) {
		fleet, hosts := p.NewFleet(nil), map[string]Host{}
		request := asking(wire.Placement{
			Needs:           cloud.Resources{RAMMiB: 1},
			Zone:            "nova",
			ExtraSpecs:      map[string]string{"capabilities:cpu_info:model": "new", "capabilities:num_io_ops": "<= 6"},
			ImageProperties: map[string]string{"hw_vm_mode": "hvm", "img_hv_requested_version": ">2"},
		})
		for range 8 {
			older := fleet
			before, _ := order(t, p, older, request)
			changed := rapid.SliceOfNDistinct(host, 0, 4, func(h Host) string { return h.Name }).Draw(t, "changed")
			gone := rapid.SliceOfN(name, 0, 1).Draw(t, "gone")
			fleet = fleet.With(changed...).Without(gone...)
			for _, h := range changed {
				hosts[h.Name] = h
			}
			maps.DeleteFunc(hosts, func(name string, _ Host) bool { return slices.Contains(gone, name) })
			var all []Host
			for _, name := range slices.Sorted(maps.Keys(hosts)) {
				all = append(all, hosts[name])
			}
			want, wantRefusal := order(t, p, p.NewFleet(all), request)
			got, refusal := order(t, p, fleet, request)
			require.Equal(t, want, got)
			require.Equal(t, wantRefusal, refusal)
			after, _ := order(t, p, older, request)
			require.Equal(t, before, after, "a fleet must never change")
		}
	})
}
