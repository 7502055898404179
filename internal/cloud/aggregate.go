package cloud

import (
	"cmp"
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

// The keys of an aggregate's metadata that mean something to Ferry.
const (
	// ZoneKey puts the aggregate's hosts in a zone.
	ZoneKey = "availability_zone"
	// MultiplierSuffix follows a weigher's name to form a key. That key overrides the weigher's multiplier on
	// the aggregate's hosts.
	MultiplierSuffix = "_weight_multiplier"
)

// MaxSetting bounds ratios and multipliers, so that multiplying by one cannot overflow.
const MaxSetting = 1e12

func isRatio(key string) bool {
	return key == "cpu_allocation_ratio" || key == "ram_allocation_ratio" || key == "disk_allocation_ratio"
}

// IsSetting reports whether a key of an aggregate's metadata replaces a number in the scheduler's settings.
func IsSetting(key string) bool { return isRatio(key) || strings.HasSuffix(key, MultiplierSuffix) }

// ParseSetting parses the value of a key for which IsSetting is true.
func ParseSetting(key, text string) (float64, error) {
	number, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	switch {
	case err != nil || math.IsNaN(number) || math.Abs(number) > MaxSetting:
		return 0, fault.New(fault.Invalid, "%s is %q, but must be a number such as 1.5", key, text)
	case isRatio(key) && number <= 0:
		return 0, fault.New(fault.Invalid, "%s is %q, but must be above 0", key, text)
	}
	return number, nil
}

// AggregateSetting returns the smallest value of key in the metadata of a host's aggregates. As in Nova, it
// returns the configured value if no aggregate sets the key, or if any sets it to something invalid.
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

// HostRatios returns a host's allocation ratios. Its own come first, then its aggregates', and then the
// configured ones.
func HostRatios(own, configured Ratios, aggregates iter.Seq[map[string]string]) Ratios {
	return Ratios{
		CPU:  cmp.Or(own.CPU, AggregateSetting("cpu_allocation_ratio", configured.CPU, aggregates)),
		RAM:  cmp.Or(own.RAM, AggregateSetting("ram_allocation_ratio", configured.RAM, aggregates)),
		Disk: cmp.Or(own.Disk, AggregateSetting("disk_allocation_ratio", configured.Disk, aggregates)),
	}
}
