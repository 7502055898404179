package vm

import "github.com/ferry/ferry/internal/cloud"

// Domain describes a guest that Ferry does not manage, and that it might adopt.
type Domain struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Running bool   `json:"running"`
	// Refusal says why the guest cannot be moved safely. Such a guest is not adopted.
	Refusal string `json:"refusal,omitempty"`

	VCPUs     int64            `json:"vcpus"`
	RAMMiB    int64            `json:"ram_mib"`
	Disks     map[string]int64 `json:"disks,omitempty"`
	SwapBytes int64            `json:"swap_bytes,omitempty"`
	Nova      NovaRecord       `json:"nova,omitzero"`
}

// NovaRecord is the metadata that Nova writes into the domains that it creates.
type NovaRecord struct {
	Name      string       `json:"name"`
	UserID    string       `json:"user_id"`
	ProjectID string       `json:"project_id"`
	ImageID   string       `json:"image_id,omitempty"`
	Flavor    cloud.Flavor `json:"flavor"`
}

// Flavor returns the smallest flavor that fits the domain. Its disks are no smaller than those of the flavor
// that Nova gave the domain.
func (d Domain) Flavor() cloud.Flavor {
	f := cloud.Flavor{Name: d.Nova.Flavor.Name, VCPUs: d.VCPUs, RAMMiB: d.RAMMiB, SwapMiB: d.SwapBytes / cloud.MiB}
	for disk, bytes := range d.Disks {
		if disk != RootDisk {
			f.EphemeralGiB += cloud.WholeGiB(bytes)
		}
	}
	f.RootGiB = max(cloud.WholeGiB(d.Disks[RootDisk]), d.Nova.Flavor.RootGiB)
	f.EphemeralGiB = max(f.EphemeralGiB, d.Nova.Flavor.EphemeralGiB)
	return f
}
