// Package plugin is how a Go program adds filters and weighers to Ferry's scheduler: it implements
// [Filter] or [Weigher], and passes the value to cli.Main. docs/plugins-go.md has a whole example.
//
// The methods are called concurrently, for different decisions. An error, a panic, or running past
// the end of ctx fails that one decision, with the plugin's name in the message.
package plugin

import "context"

// Plugin is a [Filter], a [Weigher] or both.
type Plugin interface {
	// Name stands for the plugin in settings, explanations and errors.
	Name() string
}

// Filter rules hosts out. It sees only those that every built-in filter has passed.
type Filter interface {
	Plugin
	// Filter returns "" to pass the host, or else why not, in words for an administrator.
	Filter(ctx context.Context, request Request, host Host) (refusal string, err error)
}

// Weigher ranks the hosts that passed.
type Weigher interface {
	Plugin
	// Weigh returns a finite number, in any unit; more is better. The scheduler scales the hosts'
	// numbers to run from 0 to 1, and then applies the weigher's multiplier.
	Weigh(ctx context.Context, request Request, host Host) (float64, error)
}

// Request is a server in need of a host. Expressions and programs know its fields by their JSON names.
type Request struct {
	// Instance is the server's id, and Project its project's.
	Instance        string            `json:"instance"`
	Project         string            `json:"project"`
	Flavor          Flavor            `json:"flavor"`
	ImageProperties map[string]string `json:"image_properties"`
	// AvailabilityZone is "" if any will do.
	AvailabilityZone string `json:"availability_zone"`
	// SourceHost is where a moving server is now; "" for a new one.
	SourceHost string `json:"source_host"`
	// GroupPolicy is that of the server's group; "" if it is in none.
	GroupPolicy string `json:"group_policy"`
	// Hints holds the scheduler hints other than group, same_host and different_host. The server's
	// owner wrote them.
	Hints map[string][]string `json:"hints"`
}

// Flavor is the size that the server is to have.
type Flavor struct {
	Name     string `json:"name"`
	VCPUs    int64  `json:"vcpus"`
	MemoryMB int64  `json:"memory_mb"`
	// DiskGB is the sum of its root, ephemeral and swap disks.
	DiskGB     int64             `json:"disk_gb"`
	ExtraSpecs map[string]string `json:"extra_specs"`
}

// Host is a candidate. Sizes are physical, with no overcommit, in MiB and GiB.
type Host struct {
	Name         string `json:"name"`
	Zone         string `json:"zone"`
	VCPUs        int64  `json:"vcpus"`
	VCPUsUsed    int64  `json:"vcpus_used"`
	MemoryMB     int64  `json:"memory_mb"`
	MemoryMBUsed int64  `json:"memory_mb_used"`
	DiskGB       int64  `json:"disk_gb"`
	DiskGBUsed   int64  `json:"disk_gb_used"`
	NumInstances int64  `json:"num_instances"`
	// NumIOOps counts the builds and moves under way there.
	NumIOOps       int64  `json:"num_io_ops"`
	HypervisorType string `json:"hypervisor_type"`
	// HypervisorVersion packs 7.2.1 as 7002001.
	HypervisorVersion int64    `json:"hypervisor_version"`
	CPUArch           string   `json:"cpu_arch"`
	CPUModel          string   `json:"cpu_model"`
	CPUFeatures       []string `json:"cpu_features"`
	// Aggregates names the host's aggregates. Metadata unites theirs, with each value split at its commas.
	Aggregates []string            `json:"aggregates"`
	Metadata   map[string][]string `json:"metadata"`
	// GroupMembers counts the servers of the request's group that are there, or on their way there.
	GroupMembers int64 `json:"group_members"`
	// HasImage means that the host holds the request's base image.
	HasImage bool `json:"has_image"`
}
