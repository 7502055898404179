package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
)

// Scheduler is the [scheduler] section.
type Scheduler struct {
	EnabledFilters      List   `toml:"enabled_filters"`
	RAMAllocationRatio  Number `toml:"ram_allocation_ratio"`
	CPUAllocationRatio  Number `toml:"cpu_allocation_ratio"`
	DiskAllocationRatio Number `toml:"disk_allocation_ratio"`
	MaxIOOpsPerHost     int64  `toml:"max_io_ops_per_host"`
	MaxInstancesPerHost int64  `toml:"max_instances_per_host"`

	RAMWeightMultiplier              Number `toml:"ram_weight_multiplier"`
	CPUWeightMultiplier              Number `toml:"cpu_weight_multiplier"`
	DiskWeightMultiplier             Number `toml:"disk_weight_multiplier"`
	IOOpsWeightMultiplier            Number `toml:"io_ops_weight_multiplier"`
	SoftAffinityWeightMultiplier     Number `toml:"soft_affinity_weight_multiplier"`
	SoftAntiAffinityWeightMultiplier Number `toml:"soft_anti_affinity_weight_multiplier"`
	BaseImageWeightMultiplier        Number `toml:"base_image_weight_multiplier"`

	MaxAttempts   int      `toml:"max_attempts"`
	DefaultZone   string   `toml:"default_availability_zone"`
	PluginTimeout Duration `toml:"plugin_timeout"`
	Filters       []Plugin `toml:"filters"`
	Weighers      []Plugin `toml:"weighers"`
}

// Plugin is a [[scheduler.filters]] or [[scheduler.weighers]] entry. One with neither an expression
// nor a command stands for the Go plugin of its name.
type Plugin struct {
	Name       string   `toml:"name"`
	Expression string   `toml:"expression,omitempty"`
	Command    []string `toml:"command,omitempty"`
	// Multiplier is for weighers; nil means 1.
	Multiplier *Number `toml:"multiplier,omitempty"`
	Disabled   bool    `toml:"disabled,omitempty"`
}

// Ratios gathers the allocation ratios.
func (s Scheduler) Ratios() cloud.Ratios {
	return cloud.Ratios{
		CPU: float64(s.CPUAllocationRatio), RAM: float64(s.RAMAllocationRatio), Disk: float64(s.DiskAllocationRatio),
	}
}

func defaultScheduler() Scheduler {
	return Scheduler{
		EnabledFilters: List{
			"RetryFilter", "AvailabilityZoneFilter", "RamFilter", "ComputeFilter",
			"ComputeCapabilitiesFilter", "ImagePropertiesFilter", "CoreFilter", "DiskFilter",
			"ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter", "SameHostFilter", "DifferentHostFilter",
		},
		RAMAllocationRatio: 1.5, CPUAllocationRatio: 4, DiskAllocationRatio: 1, MaxIOOpsPerHost: 8, MaxInstancesPerHost: 50,
		RAMWeightMultiplier: 1, SoftAffinityWeightMultiplier: 1, SoftAntiAffinityWeightMultiplier: 1,
		MaxAttempts: 3, DefaultZone: "nova", PluginTimeout: seconds(5), Filters: []Plugin{}, Weighers: []Plugin{},
	}
}

func (s Scheduler) validate() error {
	problems := []error{
		ratio("scheduler.ram_allocation_ratio", s.RAMAllocationRatio),
		ratio("scheduler.cpu_allocation_ratio", s.CPUAllocationRatio),
		ratio("scheduler.disk_allocation_ratio", s.DiskAllocationRatio),
		must(min(s.MaxIOOpsPerHost, s.MaxInstancesPerHost) >= 0,
			"scheduler.max_io_ops_per_host and scheduler.max_instances_per_host must not be negative"),
		bounded("scheduler.ram_weight_multiplier", s.RAMWeightMultiplier),
		bounded("scheduler.cpu_weight_multiplier", s.CPUWeightMultiplier),
		bounded("scheduler.disk_weight_multiplier", s.DiskWeightMultiplier),
		bounded("scheduler.io_ops_weight_multiplier", s.IOOpsWeightMultiplier),
		bounded("scheduler.soft_affinity_weight_multiplier", s.SoftAffinityWeightMultiplier),
		bounded("scheduler.soft_anti_affinity_weight_multiplier", s.SoftAntiAffinityWeightMultiplier),
		bounded("scheduler.base_image_weight_multiplier", s.BaseImageWeightMultiplier),
		must(
			!(s.SoftAffinityWeightMultiplier < 0 || s.SoftAntiAffinityWeightMultiplier < 0),
			"scheduler.soft_affinity_weight_multiplier and scheduler.soft_anti_affinity_weight_multiplier must not be negative, which would turn each into the other",
		),
		positive("scheduler.max_attempts", float64(s.MaxAttempts)),
		must(s.DefaultZone != "" && !strings.Contains(s.DefaultZone, ":"),
			"scheduler.default_availability_zone must be a name with no colon"),
		positive("scheduler.plugin_timeout", s.PluginTimeout.Seconds()),
	}
	for _, f := range s.Filters {
		problems = append(problems, f.validate("scheduler.filters"),
			must(f.Multiplier == nil, fmt.Sprintf("scheduler.filters: %s has a multiplier, which is for weighers", f.Name)))
	}
	for _, w := range s.Weighers {
		problems = append(problems, w.validate("scheduler.weighers"))
	}
	return errors.Join(problems...)
}

func (p Plugin) validate(key string) error {
	switch {
	case p.Name == "":
		return fmt.Errorf("%s: every entry needs a name", key)
	case p.Expression != "" && len(p.Command) > 0:
		return fmt.Errorf("%s: %s has both an expression and a command", key, p.Name)
	case p.Multiplier != nil:
		return bounded(fmt.Sprintf("%s: the multiplier of %s", key, p.Name), *p.Multiplier)
	}
	return nil
}

func ratio(key string, value Number) error {
	if err := positive(key, float64(value)); err != nil {
		return err
	}
	return bounded(key, value)
}

func bounded(key string, value Number) error {
	return must(math.Abs(float64(value)) <= cloud.MaxSetting,
		fmt.Sprintf("%s is %v, but must be a number of at most %g either way", key, value, cloud.MaxSetting))
}

// Ratios gathers a host's own allocation ratios. 0 means that one is not set.
func (c Compute) Ratios() cloud.Ratios {
	return cloud.Ratios{
		CPU: float64(c.CPUAllocationRatio), RAM: float64(c.RAMAllocationRatio), Disk: float64(c.DiskAllocationRatio),
	}
}

// Reserved is what a host keeps for itself. The ledger counts disk in whole GiB.
func (c Compute) Reserved() cloud.Resources {
	return cloud.Resources{VCPUs: c.ReservedCPUs, RAMMiB: c.ReservedMemoryMB, DiskGiB: (c.ReservedDiskMB + 1023) / 1024}
}

func (c Compute) validateCapacity() error {
	own := func(key string, value Number) error {
		if value == 0 {
			return nil
		}
		return ratio(key, value)
	}
	reserved := []int64{c.ReservedCPUs, c.ReservedMemoryMB, c.ReservedDiskMB}
	return errors.Join(
		own("compute.cpu_allocation_ratio", c.CPUAllocationRatio),
		own("compute.ram_allocation_ratio", c.RAMAllocationRatio),
		own("compute.disk_allocation_ratio", c.DiskAllocationRatio),
		must(
			slices.Min(reserved) >= 0 && slices.Max(reserved) <= cloud.MaxSetting,
			"compute.reserved_host_cpus, compute.reserved_host_memory_mb and compute.reserved_host_disk_mb must be from 0 to 1e12",
		),
	)
}
