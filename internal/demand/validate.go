package demand

import (
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

const misspelt = "there is no such key; check its spelling"

func matching(description, pattern string) valueSet {
	return valueSet{description, regexp.MustCompile(`^(` + pattern + `)$`).MatchString}
}

// novaValues has the values that Nova defines for the extra specs that Ferry honours only in part, or not at all.
// A key that is not here takes any value.
var novaValues = []struct {
	keys  string
	takes valueSet
}{
	{"hw:cpu_policy", oneOf("dedicated", "shared", "mixed")},
	{"hw:cpu_thread_policy", oneOf("prefer", "isolate", "require")},
	{"hw:emulator_threads_policy", oneOf("isolate", "share")},
	{"hw:pci_numa_affinity_policy", oneOf("required", "preferred", "legacy", "socket")},
	{"group_policy", oneOf("isolate", "none")},
	{"quota:*_shares_level", oneOf("custom", "high", "normal", "low")},
	{"hw:numa_nodes hw:numa_mem.*", between(1, math.MaxInt32)},
	{
		"hw:serial_port_count hw:redirected_usb_ports quota:cpu_shares quota:cpu_period quota:*_limit " +
			"quota:*_shares_share",
		between(0, math.MaxInt32),
	},
	{"resources*:* quota:cpu_quota quota:*_reservation", matching("a whole number", `-?\d+`)},
	{
		"hw:cpu_realtime hw:locked_memory hw:mem_encryption hw:ephemeral_encryption hw:boot_menu hw:pmu " +
			"hw:hide_hypervisor_id hide_hypervisor_id hw:virtio_packed_ring",
		boolean,
	},
	{
		"hw:cpu_dedicated_mask hw:cpu_realtime_mask hw:numa_cpus.*",
		matching("a set of vCPUs such as 0-3,^2", `\^?\d+(-\d+)?(,\^?\d+(-\d+)?)*`),
	},
	{"hw:mem_page_size", matching("small, large, any or a size such as 2MB", `small|large|any|\d+[kKMGTibBt]*`)},
	{"pci_passthrough:alias", matching("a list of ALIAS:COUNT", `[^:]+:\d+(\s*,[^:]+:\d+)*`)},
}

// ValidateSpecs is the check of microversion 2.86. It refuses an unknown key in one of Nova's namespaces, and a
// value that its key cannot have. A well-formed demand that Ferry lacks passes, and is refused when it is used.
func ValidateSpecs(specs map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(specs)) {
		if why := malformed(key, specs[key]); why != "" {
			return fault.New(fault.Invalid, "Validation failed for the extra spec %.80s=%.40q: %s.", key, specs[key], why)
		}
	}
	return nil
}

func malformed(key, value string) string {
	r := find(ExtraSpec, key)
	switch {
	case r == nil || r.filter != "":
		return ""
	case r.lacks == misspelt:
		return misspelt
	case r.lacks == "" && !r.takes.accepts(value):
		return "it must be " + r.takes.description
	}
	for _, known := range novaValues {
		for pattern := range strings.FieldsSeq(known.keys) {
			if matches, _ := path.Match(pattern, key); matches && !known.takes.accepts(value) {
				return "it must be " + known.takes.description
			}
		}
	}
	why, _ := keyRefusalReason(ExtraSpec, key, assumeAllFilters)
	return why
}
