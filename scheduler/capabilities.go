package scheduler

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/internal/wire"
)

// capabilities gives, as text, each fact of a host that a flavor's extra specs can ask for.
var capabilities = map[string]func(*host) string{
	"host":                 func(h *host) string { return h.name },
	"hypervisor_hostname":  func(h *host) string { return h.name },
	"hypervisor_type":      func(h *host) string { return h.facts.HypervisorType },
	"hypervisor_version":   func(h *host) string { return decimal(h.facts.HypervisorVersion) },
	"vcpus_total":          func(h *host) string { return decimal(h.room.Total.VCPUs) },
	"vcpus_used":           func(h *host) string { return decimal(h.room.Used.VCPUs) },
	"num_instances":        func(h *host) string { return decimal(h.numInstances) },
	"total_usable_ram_mb":  func(h *host) string { return decimal(h.room.Total.RAMMiB) },
	"total_usable_disk_gb": func(h *host) string { return decimal(h.room.Total.DiskGiB) },
	"free_ram_mb":          func(h *host) string { return decimal(h.room.Total.RAMMiB - h.room.Used.RAMMiB) },
	"free_disk_mb":         func(h *host) string { return decimal((h.room.Total.DiskGiB - h.room.Used.DiskGiB) * 1024) },

	"cpu_info:arch":             func(h *host) string { return h.facts.CPU.Arch },
	"cpu_info:model":            func(h *host) string { return h.facts.CPU.Model },
	"cpu_info:vendor":           func(h *host) string { return h.facts.CPU.Vendor },
	"cpu_info:features":         func(h *host) string { return pythonList(h.facts.CPU.Features) },
	"cpu_info:topology:cells":   func(h *host) string { return strconv.Itoa(h.facts.CPU.Topology.Cells) },
	"cpu_info:topology:sockets": func(h *host) string { return strconv.Itoa(h.facts.CPU.Topology.Sockets) },
	"cpu_info:topology:cores":   func(h *host) string { return strconv.Itoa(h.facts.CPU.Topology.Cores) },
	"cpu_info:topology:threads": func(h *host) string { return strconv.Itoa(h.facts.CPU.Topology.Threads) },
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// pythonList is the text that Nova matches a list against, so existing extra specs keep their meaning.
func pythonList(items []string) string {
	if len(items) == 0 {
		return "[]"
	}
	return "['" + strings.Join(items, "', '") + "']"
}

// capabilitiesFilter is ComputeCapabilitiesFilter. A key under "capabilities:" must name a fact of
// the host; a key with no scope counts only if it does; other scopes are not this filter's.
func capabilitiesFilter(r *wire.Placement) check {
	var checks []check
	for _, key := range slices.Sorted(maps.Keys(r.ExtraSpecs)) {
		name, scoped := strings.CutPrefix(key, "capabilities:")
		read, known := capabilities[name]
		if !scoped && (!known || strings.Contains(key, ":")) {
			continue
		}
		matches := parseSpec(r.ExtraSpecs[key])
		checks = append(checks, refuseIf(failsExtraSpec, key+"="+r.ExtraSpecs[key], func(h *host) bool {
			return !known || !matches(read(h))
		}))
	}
	if len(checks) == 0 {
		return nil
	}
	return func(h *host) verdict { return judge(h, checks) }
}
