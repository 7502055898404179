package config

import (
	"errors"
	"math"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
)

// Scheduler is the [scheduler] section.
type Scheduler struct {
	EnabledFilters      List   `toml:"enabled_filters"`
	RAMAllocationRatio  Number `toml:"ram_allocation_ratio"`
	CPUAllocationRatio  Number `toml:"cpu_allocation_ratio"`
	DiskAllocationRatio Number `toml:"disk_allocation_ratio"`
	RAMWeightMultiplier Number `toml:"ram_weight_multiplier"`
	MaxAttempts         int    `toml:"max_attempts"`
	DefaultZone         string `toml:"default_availability_zone"`
}

// Ratios gathers the allocation ratios.
func (s Scheduler) Ratios() cloud.Ratios {
	return cloud.Ratios{CPU: float64(s.CPUAllocationRatio), RAM: float64(s.RAMAllocationRatio), Disk: float64(s.DiskAllocationRatio)}
}

func defaultScheduler() Scheduler {
	return Scheduler{
		EnabledFilters: List{
			"RetryFilter", "AvailabilityZoneFilter", "RamFilter", "ComputeFilter",
			"ComputeCapabilitiesFilter", "ImagePropertiesFilter", "CoreFilter", "DiskFilter",
		},
		RAMAllocationRatio: 1.5, CPUAllocationRatio: 4, DiskAllocationRatio: 1,
		RAMWeightMultiplier: 1, MaxAttempts: 3, DefaultZone: "nova",
	}
}

func (s Scheduler) validate() error {
	return errors.Join(
		positive("scheduler.ram_allocation_ratio", float64(s.RAMAllocationRatio)),
		positive("scheduler.cpu_allocation_ratio", float64(s.CPUAllocationRatio)),
		positive("scheduler.disk_allocation_ratio", float64(s.DiskAllocationRatio)),
		must(math.Abs(float64(s.RAMWeightMultiplier)) < math.Inf(1),
			"scheduler.ram_weight_multiplier must be a finite number"),
		positive("scheduler.max_attempts", float64(s.MaxAttempts)),
		must(s.DefaultZone != "" && !strings.Contains(s.DefaultZone, ":"),
			"scheduler.default_availability_zone must be a name with no colon"),
	)
}
