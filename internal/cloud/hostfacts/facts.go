// Package hostfacts holds what an agent reports about its host.
// The types are stored and sent as JSON, so their field tags and constant values never change.
package hostfacts

import (
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
)

// Facts is what an agent knows of its host.
type Facts struct {
	// AgentVersion is "" for an agent of schema 7, which reported none.
	AgentVersion string `json:"agent_version,omitempty"`
	// HypervisorType is "QEMU", or SimulatedHypervisor.
	HypervisorType string `json:"hypervisor_type"`
	// HypervisorVersion packs 7.2.1 as 7002001.
	HypervisorVersion int64 `json:"hypervisor_version"`
	// Supported lists the kinds of guest that the host can run. The first is the kind that it defines.
	Supported []GuestType `json:"supported"`
	CPU       CPUInfo     `json:"cpu"`
	// Offers lists what guests may need of the host, and its agent's capabilities. It is sorted.
	Offers []hosttrait.Trait `json:"offers,omitempty"`
	// Withdrawn lists the CPU features that a host update has removed. They stay in Offers, so a guest that has
	// them may still come here, but it loses them.
	Withdrawn []string `json:"withdrawn,omitempty"`
	// Unfit says why no guest can start on the host. It is "" if guests can.
	Unfit string `json:"unfit,omitempty"`

	// Ratios are the host's own allocation ratios. Where one is 0, its aggregates or the scheduler set it.
	Ratios cloud.Ratios `json:"ratios,omitzero"`
	// Reserved is kept for the host itself, and counts as used.
	Reserved cloud.Resources `json:"reserved,omitzero"`
	// Bases lists the SHA-256 of each base image that the host has cached.
	Bases []string `json:"bases,omitempty"`
	// LocalDisks means that no other host is expected to see the directory of its guests' disks.
	LocalDisks bool `json:"local_disks,omitempty"`
	// RBDPool names the pool in which the host makes rbd volumes, if it offers them.
	RBDPool string `json:"rbd_pool,omitempty"`
	// TransferAddress is where other agents reach this one, and TransferKey the fingerprint of its key there.
	TransferAddress string `json:"transfer_address,omitempty"`
	TransferKey     string `json:"transfer_key,omitempty"`
}

// SimulatedHypervisor labels hosts that run no real guests.
const SimulatedHypervisor = "simulated"

// GuestType is a kind of guest that a host can run.
type GuestType struct {
	Arch       string `json:"arch"`
	Hypervisor string `json:"hypervisor"`
	Mode       string `json:"mode"`
}

// CPUInfo describes a host's processor, with the keys of Nova's cpu_info.
type CPUInfo struct {
	Arch     string      `json:"arch"`
	Model    string      `json:"model"`
	Vendor   string      `json:"vendor"`
	Topology CPUTopology `json:"topology"`
	Features []string    `json:"features"`
}

// CPUTopology is the layout of a host's processors.
type CPUTopology struct {
	Cells   int `json:"cells"`
	Sockets int `json:"sockets"`
	Cores   int `json:"cores"`
	Threads int `json:"threads"`
}

// Has reports whether the host offers a trait.
func (f Facts) Has(trait hosttrait.Trait) bool {
	_, found := slices.BinarySearch(f.Offers, trait)
	return found
}

// Capabilities names what the host's agent can do beyond the agents of schema 7.
func (f Facts) Capabilities() []string {
	names := []string{}
	for _, offer := range f.Offers {
		if offer.Kind() == hosttrait.Agent {
			names = append(names, offer.Name())
		}
	}
	return names
}
