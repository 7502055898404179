// Package cases reads and writes scheduling cases: settings, hosts and one request, as JSON.
// docs/simulate.md describes the format. Not for import by other programs.
package cases

import (
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/scheduler/pipeline"
)

// Case holds the inputs of one scheduling decision, and optionally the expected result.
type Case struct {
	Name     string    `json:"name"`
	Config   settings  `json:"config"`
	Hosts    []host    `json:"hosts"`
	Request  request   `json:"request"`
	Expected *expected `json:"expected,omitempty"`
}

type settings struct {
	EnabledFilters []string    `json:"enabled_filters"`
	DefaultZone    string      `json:"default_availability_zone"`
	MaxIOOps       int64       `json:"max_io_ops_per_host"`
	MaxInstances   int64       `json:"max_instances_per_host"`
	Multipliers    multipliers `json:"multipliers"`
	ratios
}

type ratios struct {
	CPU  float64 `json:"cpu_allocation_ratio,omitempty"`
	RAM  float64 `json:"ram_allocation_ratio,omitempty"`
	Disk float64 `json:"disk_allocation_ratio,omitempty"`
}

type multipliers struct {
	RAM              float64 `json:"ram"`
	CPU              float64 `json:"cpu"`
	Disk             float64 `json:"disk"`
	IOOps            float64 `json:"io_ops"`
	SoftAffinity     float64 `json:"soft_affinity"`
	SoftAntiAffinity float64 `json:"soft_anti_affinity"`
	BaseImage        float64 `json:"base_image,omitempty"`
}

type host struct {
	Name              string               `json:"name"`
	Zone              string               `json:"zone"`
	Up                *bool                `json:"up"`
	Enabled           *bool                `json:"enabled"`
	VCPUs             int64                `json:"vcpus"`
	VCPUsUsed         int64                `json:"vcpus_used"`
	MemoryMB          int64                `json:"memory_mb"`
	MemoryMBUsed      int64                `json:"memory_mb_used"`
	DiskGB            int64                `json:"disk_gb"`
	DiskGBUsed        int64                `json:"disk_gb_used"`
	NumInstances      int64                `json:"num_instances"`
	NumIOOps          int64                `json:"num_io_ops"`
	HypervisorType    string               `json:"hypervisor_type"`
	HypervisorVersion int64                `json:"hypervisor_version"`
	Supported         [][]string           `json:"supported_instances"`
	CPU               hostfacts.CPUInfo    `json:"cpu_info"`
	Aggregates        []pipeline.Aggregate `json:"aggregates"`
	GroupMembers      []string             `json:"group_members"`
	BaseImages        []string             `json:"base_images,omitempty"`
	Traits            []hosttrait.Trait    `json:"traits,omitempty"`
	ratios
}

type request struct {
	Instance        string            `json:"instance"`
	Project         string            `json:"project"`
	Flavor          flavor            `json:"flavor"`
	ImageProperties map[string]string `json:"image_properties"`
	Zone            string            `json:"availability_zone"`
	IgnoreHosts     []string          `json:"ignore_hosts"`
	Group           *group            `json:"server_group"`

	Host           string              `json:"host,omitempty"`
	Source         *source             `json:"source,omitempty"`
	SameHosts      []string            `json:"same_hosts,omitempty"`
	DifferentHosts []string            `json:"different_hosts,omitempty"`
	BaseImage      string              `json:"base_image,omitempty"`
	Traits         []hosttrait.Trait   `json:"traits,omitempty"`
	Forbidden      []hosttrait.Trait   `json:"forbidden_traits,omitempty"`
	Hints          map[string][]string `json:"hints,omitempty"`
}

type flavor struct {
	Name string `json:"name,omitempty"`
	size
	ExtraSpecs map[string]string `json:"extra_specs"`
}

type size struct {
	VCPUs    int64 `json:"vcpus"`
	MemoryMB int64 `json:"memory_mb"`
	RootGB   int64 `json:"root_gb"`
}

type group struct {
	Policy     cloud.Policy `json:"policy"`
	MaxPerHost int64        `json:"max_server_per_host"`
}

// source is where a moving server is, and what it holds there.
type source struct {
	Host     string              `json:"host"`
	SameHost wire.SameHostPolicy `json:"same_host"`
	size
}

// Result is the answer to a case.
type Result struct {
	Name string `json:"name"`
	// Passed is in the order of the case's hosts, and Order is best first.
	Passed  []string           `json:"passed"`
	Weights map[string]float64 `json:"weights"`
	Order   []string           `json:"order"`
}

type expected struct {
	Result
	RejectedBy map[string][]string `json:"rejected_by"`
}

// numbers maps each ratio and multiplier in a case's settings to the same field of the scheduler's.
func (s *settings) numbers(cfg *config.Scheduler) map[*float64]*config.Number {
	m := &s.Multipliers
	return map[*float64]*config.Number{
		&s.CPU: &cfg.CPUAllocationRatio, &s.RAM: &cfg.RAMAllocationRatio, &s.Disk: &cfg.DiskAllocationRatio,
		&m.RAM: &cfg.RAMWeightMultiplier, &m.CPU: &cfg.CPUWeightMultiplier, &m.Disk: &cfg.DiskWeightMultiplier,
		&m.IOOps: &cfg.IOOpsWeightMultiplier, &m.BaseImage: &cfg.BaseImageWeightMultiplier,
		&m.SoftAffinity: &cfg.SoftAffinityWeightMultiplier, &m.SoftAntiAffinity: &cfg.SoftAntiAffinityWeightMultiplier,
	}
}
