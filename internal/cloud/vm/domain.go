package vm

import "github.com/ferry/ferry/internal/cloud"

// Domain is a guest that is not Ferry's, as adoption sees it.
type Domain struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Running bool   `json:"running"`
	// Refusal is why it could not be moved safely, and so is not adopted.
	Refusal string `json:"refusal,omitempty"`

	VCPUs     int64            `json:"vcpus"`
	RAMMiB    int64            `json:"ram_mib"`
	Disks     map[string]int64 `json:"disks,omitempty"`
	SwapBytes int64            `json:"swap_bytes,omitempty"`
	Nova      NovaRecord       `json:"nova,omitzero"`
}

// NovaRecord is what Nova notes in the domains that it makes.
type NovaRecord struct {
	Name      string       `json:"name"`
	UserID    string       `json:"user_id"`
	ProjectID string       `json:"project_id"`
	ImageID   string       `json:"image_id,omitempty"`
	Flavor    cloud.Flavor `json:"flavor"`
}

// Flavor is the smallest that holds the domain, and no smaller than the one that Nova gave it.
func (d Domain) Flavor() cloud.Flavor {
	f := cloud.Flavor{Name: d.Nova.Flavor.Name, VCPUs: d.VCPUs, RAMMiB: d.RAMMiB, SwapMiB: d.SwapBytes / cloud.MiB}
	for disk, bytes := range d.Disks {
		if disk != RootDisk {
			f.EphemeralGiB += cloud.WholeGiB(bytes)
		}
	}
	f.RootGiB, f.EphemeralGiB = max(cloud.WholeGiB(d.Disks[RootDisk]),
		d.Nova.Flavor.RootGiB), max(f.EphemeralGiB, d.Nova.Flavor.EphemeralGiB)
	return f
}
