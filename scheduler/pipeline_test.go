package scheduler

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

func newHost(name string, usedRAM int64) host {
	return host{
		name: name, zone: "nova", up: true, enabled: true,
		room: cloud.Capacity{
			Total: cloud.Resources{VCPUs: 8, RAMMiB: 100 << 10, DiskGiB: 100}, Used: cloud.Resources{RAMMiB: usedRAM},
			Ratios: config.Default().Scheduler.Ratios(),
		},
		facts: cloud.HostFacts{
			HypervisorType: "QEMU", HypervisorVersion: 7002000, Supported: []cloud.GuestType{{Arch: "x86_64", Hypervisor: "kvm", Mode: "hvm"}},
			CPU: cloud.CPUInfo{Features: []string{"aes", "avx2"}, Topology: cloud.CPUTopology{Cores: 4}},
		},
	}
}

func rank(t *testing.T, hosts []host, request wire.Placement, settings ...string) (names []string, refusal *fault.Error) {
	cfg := config.Default()
	require.NoError(t, cfg.Override(settings...))
	p, err := newPipeline(cfg.Scheduler)
	require.NoError(t, err)
	ranked, err := p.rank(hosts, &request)
	for _, h := range ranked {
		names = append(names, h.name)
	}
	return names, fault.From(err)
}

func TestEachFilterGivesItsReason(t *testing.T) {
	needs := func(cpus, ram, disk int64) wire.Placement {
		return wire.Placement{Needs: cloud.Resources{VCPUs: cpus, RAMMiB: ram, DiskGiB: disk}}
	}
	spec := func(key, value string) wire.Placement {
		return wire.Placement{ExtraSpecs: map[string]string{key: value}}
	}
	image := func(arch, version string) wire.Placement {
		return wire.Placement{ImageProperties: map[string]string{"hw_architecture": arch, "img_hv_requested_version": version}}
	}
	for name, test := range map[string]struct {
		request wire.Placement
		change  func(*host)
		reason  string
	}{
		"a 100 GB host offers 150":        {request: needs(1, 50<<10, 1), change: func(h *host) { h.room.Used.RAMMiB = 100 << 10 }},
		"and no more":                     {needs(1, 50<<10+1, 1), func(h *host) { h.room.Used.RAMMiB = 100 << 10 }, "needs 51201 MiB of RAM, has 51200"},
		"one server gets no overcommit":   {request: needs(9, 1, 1), reason: "needs 9 vCPUs, has 8"},
		"CPUs are shared four ways":       {needs(2, 1, 1), func(h *host) { h.room.Used.VCPUs = 31 }, "needs 2 vCPUs, has 1"},
		"disk is not shared":              {needs(1, 1, 41), func(h *host) { h.room.Used.DiskGiB = 60 }, "needs 41 GiB of disk, has 40"},
		"down":                            {change: func(h *host) { h.up = false }, reason: "is down"},
		"disabled":                        {change: func(h *host) { h.enabled = false }, reason: "is disabled"},
		"zone":                            {request: wire.Placement{Zone: "east"}, reason: "is in zone nova, not east"},
		"retry":                           {request: wire.Placement{Tried: []wire.Refusal{{Host: "h", Reason: "was full"}}}, reason: "was full"},
		"a capability that it has":        {request: spec("capabilities:cpu_info:features", "<all-in> aes avx")},
		"a capability that it lacks":      {request: spec("capabilities:cpu_info:topology:cores", ">= 8"), reason: "does not match the flavor's capabilities:cpu_info:topology:cores=>= 8"},
		"a capability that nobody has":    {request: spec("capabilities:gpu", "s!= x"), reason: "does not match the flavor's capabilities:gpu=s!= x"},
		"a bare key that is a fact":       {request: spec("hypervisor_type", "Xen"), reason: "does not match the flavor's hypervisor_type=Xen"},
		"a bare key that is not":          {request: spec("ssd", "true")},
		"another scope":                   {request: spec("cpu_info:arch", "s390x")},
		"an architecture under its alias": {request: image("AMD64", ">=7.2, <8")},
		"another architecture":            {request: image("aarch64", ""), reason: "does not support the image's hw_architecture=aarch64"},
		"an older hypervisor":             {request: image("x86_64", ">7.2"), reason: "does not support the image's hw_architecture=x86_64, img_hv_requested_version=>7.2"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost("h", 0)
			if test.change != nil {
				test.change(&h)
			}
			names, refusal := rank(t, []host{h}, test.request)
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
		"10": true, "10.0": false, "= 9": true, "= 11": false, "== 10.0": true, "!= 10": false, "<= 10": true, ">= ten": false, ">=": false,
		"> 4": false, "s== 10": true, "s< 9": true, "s>= 9": false, "<in> 0": true, "<all-in> 1 2": false,
		"<or> 9 <or> 10": true, "<or> 9 10 11": false,
	} {
		assert.Equal(t, want, parseSpec(spec)("10"), spec)
	}
}

func TestTheHostWithMostFreeRAMWinsUnlessConfiguredOtherwise(t *testing.T) {
	hosts := []host{newHost("a", 2048), newHost("b", 0), newHost("c", 1024), newHost("d", 0)}
	order := func(request wire.Placement, settings ...string) []string {
		names, _ := rank(t, hosts, request, settings...)
		return names
	}
	from := func(stay wire.Stay) wire.Placement {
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
	var hosts []host
	for i := range 30 {
		hosts = append(hosts, newHost(fmt.Sprint("node", i), 150<<10))
	}
	hosts[0].zone = "west"
	_, refusal := rank(t, hosts, wire.Placement{Zone: "nova", Needs: cloud.Resources{RAMMiB: 512}})
	const tally = "29 hosts: no room for 512 MiB of RAM; 1 host: is not in zone nova"
	assert.Equal(t, "No valid host was found. "+tally, refusal.For(false))
	assert.Contains(t, refusal.For(true), "node20: needs 512 MiB of RAM, has 0; and 10 more. In all, "+tally)
}
