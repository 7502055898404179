package cloud

import (
	"cmp"
	"iter"
)

// AggregateSetting is the smallest number that the metadata of a host's aggregates give for key. If
// none gives one, or any gives something else, it is the configured one, as in Nova.
func AggregateSetting(key string, configured float64, aggregates iter.Seq[map[string]string]) float64 {
	smallest, found := configured, false
	for metadata := range aggregates {
		text, given := metadata[key]
		if !given {
			continue
		}
		number, err := ParseSetting(key, text)
		if err != nil {
			return configured
		}
		if !found || number < smallest {
			smallest, found = number, true
		}
	}
	return smallest
}

// HostRatios are a host's own ratios, or else its aggregates', or else the configured ones.
func HostRatios(own, configured Ratios, aggregates iter.Seq[map[string]string]) Ratios {
	return Ratios{
		CPU:  cmp.Or(own.CPU, AggregateSetting("cpu_allocation_ratio", configured.CPU, aggregates)),
		RAM:  cmp.Or(own.RAM, AggregateSetting("ram_allocation_ratio", configured.RAM, aggregates)),
		Disk: cmp.Or(own.Disk, AggregateSetting("disk_allocation_ratio", configured.Disk, aggregates)),
	}
}
