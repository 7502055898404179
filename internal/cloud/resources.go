// Package cloud holds the domain types that every role shares. Many are stored or sent as JSON,
// so their field tags and constant values never change.
package cloud

import "fmt"

// Sizes in bytes.
const (
	MiB int64 = 1 << 20
	GiB int64 = 1 << 30
)

// Resources is an amount of a host's capacity.
type Resources struct {
	VCPUs   int64 `json:"vcpus" gorm:"column:vcpus"`
	RAMMiB  int64 `json:"ram_mib" gorm:"column:ram_mib"`
	DiskGiB int64 `json:"disk_gib" gorm:"column:disk_gib"`
}

// Plus adds other to r.
func (r Resources) Plus(other Resources) Resources {
	return Resources{r.VCPUs + other.VCPUs, r.RAMMiB + other.RAMMiB, r.DiskGiB + other.DiskGiB}
}

// Max takes the larger of each resource.
func (r Resources) Max(other Resources) Resources {
	return Resources{max(r.VCPUs, other.VCPUs), max(r.RAMMiB, other.RAMMiB), max(r.DiskGiB, other.DiskGiB)}
}

// Resource names one kind of capacity.
type Resource uint8

// The kinds of capacity.
const (
	RAM Resource = iota + 1
	CPU
	Disk
)

func (r Resource) String() string {
	return [...]string{RAM: "MiB of RAM", CPU: "vCPUs", Disk: "GiB of disk"}[r]
}

// Of picks one resource.
func (r *Resources) Of(kind Resource) int64 {
	switch kind {
	case RAM:
		return r.RAMMiB
	case CPU:
		return r.VCPUs
	default:
		return r.DiskGiB
	}
}

// Ratios say how far each resource may be overcommitted.
type Ratios struct {
	CPU  float64 `json:"cpu"`
	RAM  float64 `json:"ram"`
	Disk float64 `json:"disk"`
}

func (r *Ratios) of(kind Resource) float64 {
	switch kind {
	case RAM:
		return r.RAM
	case CPU:
		return r.CPU
	default:
		return r.Disk
	}
}

// Capacity holds a host's total and used resources, and its allocation ratios. The scheduler and the ledger
// both use it, so they cannot disagree.
type Capacity struct {
	Total, Used Resources
	Ratios      Ratios
}

// Shortfall says what a host lacks. The zero value means that it lacks nothing.
type Shortfall struct {
	Lacks     Resource
	Need, Has int64
}

func (s Shortfall) String() string {
	return fmt.Sprintf("needs %d %s, has %d", s.Need, s.Lacks, s.Has)
}

// Summary describes the shortfall for an owner, who must not learn a host's usage.
func (s Shortfall) Summary() string {
	return fmt.Sprintf("no room for %d %s", s.Need, s.Lacks)
}

// Check returns the shortfall in one resource for a server that needs want. held is what the server already
// has on the host, which Used includes.
func (c *Capacity) Check(kind Resource, want, held *Resources) Shortfall {
	need, own := want.Of(kind), held.Of(kind)
	if need <= own {
		return Shortfall{}
	}
	if has := c.Available(kind, own); need > has {
		return Shortfall{Lacks: kind, Need: need, Has: max(has, 0)}
	}
	return Shortfall{}
}

// Available is the most of one resource that a server may have, given that it already holds the amount own. No
// single server may exceed the physical total, whatever the ratio.
func (c *Capacity) Available(kind Resource, own int64) int64 {
	return min(c.Total.Of(kind), c.Limit(kind)-c.Used.Of(kind)+own)
}

// Limit is how much of one resource all of a host's servers may have together.
func (c *Capacity) Limit(kind Resource) int64 {
	// Without epsilon, 100 × 1.15 would round down to 114, because floating point puts it just under 115.
	const epsilon, ceiling = 1e-6, 1 << 53
	return int64(min(float64(c.Total.Of(kind))*c.Ratios.of(kind)+epsilon, ceiling))
}

// Load is the number of servers on a host, and the resources that are in use there.
type Load struct {
	Servers int64     `json:"servers"`
	Used    Resources `json:"used"`
}

// Exceeds reports whether l is more than other in any respect.
func (l Load) Exceeds(other Load) bool {
	return l.Servers > other.Servers || l.Used.Max(other.Used) != other.Used
}

// Minus subtracts each resource.
func (r Resources) Minus(other Resources) Resources {
	return Resources{VCPUs: r.VCPUs - other.VCPUs, RAMMiB: r.RAMMiB - other.RAMMiB, DiskGiB: r.DiskGiB - other.DiskGiB}
}

// WholeGiB rounds bytes up.
func WholeGiB(bytes int64) int64 { return (bytes + GiB - 1) / GiB }
