package pipeline

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// capability is a fact about a host that a flavor's extra specs can ask for. Its read function returns "" if
// the host has not reported the fact.
type capability struct {
	name string
	// shared means that many hosts have the same value, so it can be filtered as an attribute. The other
	// capabilities differ from host to host, or change with each claim.
	shared bool
	read   func(*Host) string
}

const own, shared = false, true

var capabilities = [...]capability{
	{"host", own, func(h *Host) string { return h.Name }},
	{"hypervisor_hostname", own, func(h *Host) string { return h.Name }},
	{"hypervisor_type", shared, func(h *Host) string { return h.Facts.HypervisorType }},
	{"hypervisor_version", shared, func(h *Host) string { return decimal(h.Facts.HypervisorVersion) }},
	{"vcpus_total", shared, func(h *Host) string { return decimal(h.Total.VCPUs) }},
	{"vcpus_used", own, func(h *Host) string { return decimal(h.Used.VCPUs) }},
	{"num_instances", own, func(h *Host) string { return decimal(h.Instances) }},
	{"num_io_ops", own, func(h *Host) string { return decimal(h.IOOps) }},
	{"total_usable_ram_mb", shared, func(h *Host) string { return decimal(h.Total.RAMMiB) }},
	{"total_usable_disk_gb", shared, func(h *Host) string { return decimal(h.Total.DiskGiB) }},
	{"free_ram_mb", own, func(h *Host) string { return decimal(h.Total.RAMMiB - h.Used.RAMMiB) }},
	{"free_disk_mb", own, func(h *Host) string { return decimal((h.Total.DiskGiB - h.Used.DiskGiB) * 1024) }},

	{"cpu_info:arch", shared, func(h *Host) string { return h.Facts.CPU.Arch }},
	{"cpu_info:model", shared, func(h *Host) string { return h.Facts.CPU.Model }},
	{"cpu_info:vendor", shared, func(h *Host) string { return h.Facts.CPU.Vendor }},
	{"cpu_info:features", shared, func(h *Host) string { return pythonList(h.Facts.CPU.Features) }},
	{"cpu_info:topology:cells", shared, func(h *Host) string { return count(h.Facts.CPU.Topology.Cells) }},
	{"cpu_info:topology:sockets", shared, func(h *Host) string { return count(h.Facts.CPU.Topology.Sockets) }},
	{"cpu_info:topology:cores", shared, func(h *Host) string { return count(h.Facts.CPU.Topology.Cores) }},
	{"cpu_info:topology:threads", shared, func(h *Host) string { return count(h.Facts.CPU.Topology.Threads) }},
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// count formats a number of things of which every host has at least one, so 0 means unknown and gives "".
func count(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

// pythonList formats a list as Python does. Nova matches extra specs against that text, so existing extra
// specs keep their meaning.
func pythonList(items []string) string {
	if len(items) == 0 {
		return "[]"
	}
	return "['" + strings.Join(items, "', '") + "']"
}

// capabilitiesFilter is ComputeCapabilitiesFilter. A key in the scope "capabilities:" that names no known
// capability rules out every host. A key with no scope is checked only if it names one. Keys in other scopes
// are ignored.
func capabilitiesFilter(f *Fleet, r *Request) (checks []check) {
	for _, key := range slices.Sorted(maps.Keys(r.ExtraSpecs)) {
		name, scoped := strings.CutPrefix(key, "capabilities:")
		at := slices.IndexFunc(capabilities[:], func(c capability) bool { return c.name == name })
		spec := r.ExtraSpecs[key]
		switch {
		case !scoped && (at < 0 || strings.Contains(key, ":")):
		case at < 0:
			checks = append(checks, specCheck(key, spec, only(nil), func(*entry) string { return "" }))
		default:
			matches := parseSpec(spec)
			passes := func(e *entry) bool { return e.capabilities[at].text != "" && matches(e.capabilities[at]) }
			keep := f.where(passes)
			if capabilities[at].shared {
				keep = f.byAttribute(attribute(at), passes)
			}
			checks = append(checks, specCheck(key, spec, keep, func(e *entry) string { return e.capabilities[at].text }))
		}
	}
	return checks
}
