package cloud

import (
	"math"
	"strconv"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

// The keys of an aggregate's metadata that mean something to Ferry.
const (
	// ZoneKey puts the aggregate's hosts in a zone.
	ZoneKey = "availability_zone"
	// MultiplierSuffix follows a weigher's name, in a key that replaces its multiplier on those hosts.
	MultiplierSuffix = "_weight_multiplier"
)

// MaxSetting bounds ratios and multipliers, so that no product of one overflows.
const MaxSetting = 1e12

func isRatio(key string) bool {
	return key == "cpu_allocation_ratio" || key == "ram_allocation_ratio" || key == "disk_allocation_ratio"
}

// IsSetting reports whether a key of an aggregate's metadata replaces a number in the scheduler's settings.
func IsSetting(key string) bool { return isRatio(key) || strings.HasSuffix(key, MultiplierSuffix) }

// ParseSetting reads the value of such a key.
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
