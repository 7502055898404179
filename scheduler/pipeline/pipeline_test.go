package pipeline

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

func newHost(name string, usedRAM int64) Host {
	return Host{
		Name: name, Up: true, Enabled: true,
		Total: cloud.Resources{VCPUs: 8, RAMMiB: 100 << 10, DiskGiB: 100}, Used: cloud.Resources{RAMMiB: usedRAM},
		Facts: hostfacts.Facts{
			HypervisorType:    "QEMU",
			HypervisorVersion: 7002000,
			Supported:         []hostfacts.GuestType{{Arch: "x86_64", Hypervisor: "kvm", Mode: "hvm"}},
			CPU: hostfacts.CPUInfo{
				Features: []string{"aes", "avx2"}, Topology: hostfacts.CPUTopology{Cores: 4},
			},
		},
	}
}

// newPipeline has every filter on, unless the settings say otherwise.
func newPipeline(t require.TestingT, settings ...string) *Pipeline {
	cfg := config.Default()
	cfg.Scheduler.EnabledFilters = append(cfg.Scheduler.EnabledFilters,
		"IoOpsFilter", "NumInstancesFilter", "AggregateInstanceExtraSpecsFilter", "AggregateMultiTenancyIsolation")
	require.NoError(t, cfg.Override(settings...))
	p, err := New(cfg.Scheduler, Plugins{})
	require.NoError(t, err)
	return p
}

// order lists the hosts that pass, best first, and checks that Decide and Explain agree.
func order(t require.TestingT, p *Pipeline, f *Fleet, r Request) (names []string, refusal *fault.Error) {
	ranking, err := p.Explain(context.Background(), f, &r)
	require.NoError(t, err)
	for _, v := range ranking.Explanation.Hosts {
		if v.Filter == "" {
			names = append(names, v.Host)
		}
	}
	best, err := p.Decide(context.Background(), f, &r)
	require.Equal(t, ranking.Explanation.Refusal, fault.From(err))
	require.Len(t, best, min(len(names), Candidates))
	for i := range best {
		require.Equal(t, names[i], best[i].Host)
	}
	return names, fault.From(err)
}

func rank(t *testing.T, hosts []Host, r Request, settings ...string) ([]string, *fault.Error) {
	p := newPipeline(t, settings...)
	return order(t, p, p.NewFleet(hosts), r)
}

func asking(p wire.Placement) Request { return Request{Placement: p} }

func inAggregates(metadata ...map[string]string) func(*Host) {
	return func(h *Host) {
		for _, m := range metadata {
			h.Aggregates = append(h.Aggregates, Aggregate{Metadata: m})
		}
	}
}

func TestEachFilterGivesItsReason(t *testing.T) {
	needs := func(cpus, ram, disk int64) wire.Placement {
		return wire.Placement{Needs: cloud.Resources{VCPUs: cpus, RAMMiB: ram, DiskGiB: disk}}
	}
	spec := func(key, value string) wire.Placement {
		return wire.Placement{ExtraSpecs: map[string]string{key: value}}
	}
	image := func(arch, version string) wire.Placement {
		return wire.Placement{
			ImageProperties: map[string]string{"hw_architecture": arch, "img_hv_requested_version": version},
		}
	}
	inPlace := func(disk int64) wire.Placement {
		return wire.Placement{
			Needs: cloud.Resources{DiskGiB: disk}, Source: &wire.Source{Host: "h", Held: cloud.Resources{DiskGiB: 40}},
		}
	}
	for name, test := range map[string]struct {
		request wire.Placement
		change  func(*Host)
		reason  string
	}{
		"a 100 GB host offers 150": {
			request: needs(1, 50<<10, 1), change: func(h *Host) { h.Used.RAMMiB = 100 << 10 },
		},
		"and no more": {
			needs(1, 50<<10+1, 1), func(h *Host) { h.Used.RAMMiB = 100 << 10 }, "needs 51201 MiB of RAM, has 51200",
		},
		"one server gets no overcommit": {request: needs(9, 1, 1), reason: "needs 9 vCPUs, has 8"},
		"CPUs are shared four ways":     {needs(2, 1, 1), func(h *Host) { h.Used.VCPUs = 31 }, "needs 2 vCPUs, has 1"},
		"disk is not shared": {
			needs(1, 1, 41), func(h *Host) { h.Used.DiskGiB = 60 }, "needs 41 GiB of disk, has 40",
		},
		"down":     {change: func(h *Host) { h.Up = false }, reason: "is down"},
		"disabled": {change: func(h *Host) { h.Enabled = false }, reason: "is disabled"},
		"zone":     {request: wire.Placement{Zone: "east"}, reason: "is in zone nova, not east"},
		"retry": {
			request: wire.Placement{Tried: []wire.Refusal{{Host: "h", Reason: "was full"}}}, reason: "was full",
		},
		"a capability that it has": {request: spec("capabilities:cpu_info:features", "<all-in> aes avx")},
		"a capability that it lacks": {
			request: spec("capabilities:cpu_info:topology:cores", ">= 8"),
			reason:  "does not match the flavor's capabilities:cpu_info:topology:cores=>= 8: it has 4",
		},
		"a capability that nobody has": {
			request: spec("capabilities:gpu", "s!= x"),
			reason:  "does not match the flavor's capabilities:gpu=s!= x: it has none",
		},
		"a bare key that is a fact": {
			request: spec("hypervisor_type", "Xen"), reason: "does not match the flavor's hypervisor_type=Xen: it has QEMU",
		},
		"a bare key that is not": {
			request: spec("ssd", "true"), change: inAggregates(map[string]string{"ssd": "false, true"}),
		},
		"a key that no aggregate has": {
			request: spec("ssd", "true"), reason: "does not match the flavor's ssd=true: it has none",
		},
		"a fact that the host has not given": {
			request: spec("capabilities:cpu_info:vendor", "s!= x"),
			reason:  "does not match the flavor's capabilities:cpu_info:vendor=s!= x: it has none",
		},
		"another project's host": {
			change: inAggregates(map[string]string{"filter_tenant_id": "p1,p2"}), reason: "is kept for the projects p1, p2",
		},
		"too busy": {
			change: func(h *Host) { h.IOOps = 8 }, reason: "has 8 builds and moves under way, and may have 8",
		},
		"too many": {
			change: func(h *Host) { h.Instances = 50 }, reason: "has 50 servers, and may have 50",
		},
		"a resize in place adds no server": {
			request: wire.Placement{Source: &wire.Source{Host: "h"}}, change: func(h *Host) { h.Instances = 50 },
		},
		"the server's own claim is room": {request: inPlace(100), change: func(h *Host) { h.Used.DiskGiB = 40 }},
		"but not another's": {
			inPlace(100), func(h *Host) { h.Used.DiskGiB = 41 }, "needs 100 GiB of disk, has 99",
		},
		"another scope":                   {request: spec("cpu_info:arch", "s390x")},
		"an architecture under its alias": {request: image("AMD64", ">=7.2, <8")},
		"another architecture": {
			request: image("aarch64", ""), reason: "does not support the image's hw_architecture=aarch64",
		},
		"an older hypervisor": {
			request: image("x86_64", ">7.2"),
			reason:  "does not support the image's hw_architecture=x86_64, img_hv_requested_version=>7.2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost("h", 0)
			if test.change != nil {
				test.change(&h)
			}
			names, refusal := rank(t, []Host{h}, asking(test.request))
			if test.reason == "" {
				assert.Equal(t, []string{"h"}, names, refusal)
			} else {
				assert.EqualError(t, refusal, "No valid host was found. h: "+test.reason)
			}
		})
	}
}

func TestExtraSpecOperators(t *testing.T) {
	for spec, want := range map[string]bool{
		"10":             true,
		"10.0":           false,
		"= 9":            true,
		"= 11":           false,
		"== 10.0":        true,
		"!= 10":          false,
		"<= 10":          true,
		">= ten":         false,
		">=":             false,
		"> 4":            false,
		"s== 10":         true,
		"s< 9":           true,
		"s>= 9":          false,
		"<in> 0":         true,
		"<all-in> 1 2":   false,
		"<or> 9 <or> 10": true,
		"<or> 9 10 11":   false,
	} {
		assert.Equal(t, want, parseSpec(spec)(newValue("10")), spec)
	}
}

func TestTheHostWithMostFreeRAMWinsUnlessConfiguredOtherwise(t *testing.T) {
	hosts := []Host{newHost("a", 2048), newHost("b", 0), newHost("c", 1024), newHost("d", 0)}
	order := func(request wire.Placement, settings ...string) []string {
		names, _ := rank(t, hosts, asking(request), settings...)
		return names
	}
	from := func(stay wire.SameHostPolicy) wire.Placement {
		return wire.Placement{Source: &wire.Source{Host: "a", Stay: stay}}
	}
	assert.Equal(t, []string{"b", "d", "c", "a"}, order(from(wire.StayAllow)))
	assert.Equal(t, []string{"a", "b", "d", "c"}, order(from(wire.StayPrefer)))
	assert.Equal(t, []string{"b", "d", "c"}, order(from(wire.StayNever)))
	assert.Equal(t, []string{"a", "c", "b", "d"}, order(wire.Placement{}, "scheduler.ram_weight_multiplier=-1"))
	assert.Empty(t, order(wire.Placement{Zone: "east"}))
	assert.Len(t, order(wire.Placement{Zone: "east"}, "scheduler.enabled_filters=RamFilter,ComputeFilter"), 4)
}

func TestOwnersGetATallyAndAdministratorsABoundedList(t *testing.T) {
	var hosts []Host
	for i := range 30 {
		hosts = append(hosts, newHost(fmt.Sprint("node", i), 150<<10))
	}
	hosts[0].Zone = "west"
	_, refusal := rank(t, hosts, asking(wire.Placement{Zone: "nova", Needs: cloud.Resources{RAMMiB: 512}}))
	const tally = "29 hosts: no room for 512 MiB of RAM; 1 host: is not in zone nova"
	assert.Equal(t, "No valid host was found. "+tally, refusal.For(false))
	assert.Contains(t, refusal.For(true),
		"node20: needs 512 MiB of RAM, has 0; 9 more hosts: no room for 512 MiB of RAM; 1 host: is not in zone nova")
}

func TestAHostsRatioComesBeforeItsAggregatesAndTheirsBeforeTheSchedulers(t *testing.T) {
	ratio := func(text string) map[string]string { return map[string]string{"disk_allocation_ratio": text} }
	for name, test := range map[string]struct {
		own        float64
		aggregates []map[string]string
		room       int64
	}{
		"the scheduler's":           {room: 10},
		"an aggregate's":            {aggregates: []map[string]string{ratio("1.15")}, room: 25},
		"the smallest of two":       {aggregates: []map[string]string{ratio("1.5"), ratio("1.2")}, room: 30},
		"the host's":                {own: 1.4, aggregates: []map[string]string{ratio("1.2")}, room: 50},
		"never more than the total": {own: 1e12, room: 100},
	} {
		h := newHost("h", 0)
		h.Used.DiskGiB, h.Facts.Ratios.Disk = 90, test.own
		inAggregates(test.aggregates...)(&h)
		fits, _ := rank(t, []Host{h}, asking(wire.Placement{Needs: cloud.Resources{DiskGiB: test.room}}))
		assert.Len(t, fits, 1, name)
		_, refusal := rank(t, []Host{h}, asking(wire.Placement{Needs: cloud.Resources{DiskGiB: test.room + 1}}))
		assert.ErrorContains(t, refusal, fmt.Sprintf("needs %d GiB of disk, has %d", test.room+1, test.room), name)
	}
}

func TestTheBaseImageCountsOnlyWhenAskedTo(t *testing.T) {
	hosts := []Host{newHost("a", 0), newHost("b", 1024), newHost("c", 512)}
	hosts[0].Facts.Bases, hosts[1].Facts.Bases = []string{"other"}, []string{"other", "wanted"}
	names, _ := rank(t, hosts, asking(wire.Placement{Base: "wanted"}))
	assert.Equal(t, []string{"a", "c", "b"}, names)
	names, _ = rank(t, hosts, asking(wire.Placement{Base: "wanted"}), "scheduler.base_image_weight_multiplier=0.1")
	assert.Equal(t, []string{"b", "a", "c"}, names)
}

func TestAnExplanationHasEachHostsFilterOrScores(t *testing.T) {
	hosts := []Host{newHost("full", 150<<10), newHost("half", 50<<10), newHost("apart", 0), newHost("empty", 0)}
	hosts[1].IOOps = 2
	p := newPipeline(t, "scheduler.io_ops_weight_multiplier=-2")
	ranking, err := p.Explain(t.Context(), p.NewFleet(hosts), &Request{
		Placement: wire.Placement{Needs: cloud.Resources{RAMMiB: 1}}, DifferentHosts: []string{"apart"},
	})
	require.NoError(t, err)
	assert.Equal(t, []wire.Verdict{
		{Host: "empty", Weight: 1, Scores: []wire.Score{{Weigher: "ram", Raw: 102400, Value: 1}, {Weigher: "io_ops"}}},
		{
			Host:   "half",
			Weight: -1.5,
			Scores: []wire.Score{{Weigher: "ram", Raw: 51200, Value: 0.5}, {Weigher: "io_ops", Raw: 2, Value: -2}},
		},
		{Host: "apart", Filter: "DifferentHostFilter", Reason: "has a server that the different_host hint names"},
		{Host: "full", Filter: "RamFilter", Reason: "needs 1 MiB of RAM, has 0"},
	}, ranking.Explanation.Hosts)
}

func TestAnUnknownFilterSuggestsTheNearest(t *testing.T) {
	cfg := config.Default().Scheduler
	for typed, meant := range map[string]string{
		"RAMFilter": "RamFilter", "ServerGroupAntiAffinity": "ServerGroupAntiAffinityFilter", "Mein": "Mine",
	} {
		cfg.EnabledFilters = config.List{"Mine", typed}
		_, err := New(cfg, Plugins{Filters: []PluginFilter{{Name: "Mine"}}})
		assert.EqualError(t, err,
			fmt.Sprintf("scheduler.enabled_filters: unknown filter %q; did you mean %q?", typed, meant))
	}
}
