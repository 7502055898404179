// Package vm describes a server's virtual machine: its size, its pinned platform, and its disks and ports.
// The types are stored and sent as JSON, so their field tags and constant values never change.
package vm

import (
	"fmt"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
)

// Machine is the virtual hardware of a server at one size.
type Machine struct {
	Name           string     `json:"name"`
	VCPUs          int64      `json:"vcpus"`
	RAMMiB         int64      `json:"ram_mib"`
	Base           cloud.Base `json:"base"`
	RootBytes      int64      `json:"root_bytes"`
	EphemeralBytes int64      `json:"ephemeral_bytes,omitempty"`
	SwapBytes      int64      `json:"swap_bytes,omitempty"`

	Hardware Hardware     `json:"hardware,omitzero"`
	Extras   cloud.Extras `json:"extras,omitzero"`
	// Seed is nil if Ferry does not make a config drive for the server.
	Seed *Seed `json:"seed,omitempty"`
	// Rescue is set only in the definition of a guest that boots from a rescue disk.
	Rescue *Rescue `json:"rescue,omitempty"`
}

// Seed is the content of the config drive, which a guest reads at its first boot.
type Seed struct {
	Hostname    string            `json:"hostname"`
	ProjectID   string            `json:"project_id"`
	LaunchIndex int               `json:"launch_index,omitempty"`
	KeyName     string            `json:"key_name,omitempty"`
	PublicKey   string            `json:"public_key,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	// UserData is in base64.
	UserData      string `json:"user_data,omitempty"`
	Zone          string `json:"zone,omitempty"`
	FlavorName    string `json:"flavor_name,omitempty"`
	ReservationID string `json:"reservation_id,omitempty"`
	// AdminPass is given only at a build, a rebuild or an evacuation, and is not kept with the server.
	AdminPass string `json:"admin_pass,omitempty"`
}

// WithSeed returns the machine with a changed copy of its seed, if it has one.
func (m Machine) WithSeed(change func(*Seed)) Machine {
	if m.Seed != nil {
		m.Seed = new(*m.Seed)
		change(m.Seed)
	}
	return m
}

// InZone returns the machine with the availability zone set in its seed.
func (m Machine) InZone(zone string) Machine { return m.WithSeed(func(s *Seed) { s.Zone = zone }) }

// NewMachine sizes a server's hardware by a flavor. A flavor counts in whole GiB, and its one ephemeral size
// covers all of an adopted server's further disks. An adopted disk therefore keeps its exact size until a
// flavor gives it more.
func NewMachine(name string, flavor cloud.Flavor, base cloud.Base, hardware Hardware) Machine {
	sized := func(disk string, bytes int64) int64 {
		if had := hardware.Adopted[disk]; cloud.WholeGiB(had)*cloud.GiB == bytes {
			return had
		}
		return bytes
	}
	ephemeral := flavor.EphemeralGiB * cloud.GiB
	for n := 2; n < len(hardware.Adopted); n++ {
		ephemeral -= cloud.WholeGiB(hardware.Adopted[DataDisk(n)]) * cloud.GiB
	}
	return Machine{
		Name:           name,
		VCPUs:          flavor.VCPUs,
		RAMMiB:         flavor.RAMMiB,
		Base:           base,
		Hardware:       hardware,
		Extras:         flavor.Extras,
		RootBytes:      sized(RootDisk, flavor.RootBytes(base)),
		EphemeralBytes: sized(EphemeralDisk, ephemeral),
		SwapBytes:      flavor.SwapMiB * cloud.MiB,
	}
}

// Size holds the quantities of a machine that its flavor sets.
type Size struct {
	VCPUs          int64 `json:"vcpus"`
	RAMMiB         int64 `json:"ram_mib"`
	RootBytes      int64 `json:"root_bytes"`
	EphemeralBytes int64 `json:"ephemeral_bytes"`
	SwapBytes      int64 `json:"swap_bytes"`
}

// Size returns the machine's vCPUs, RAM and disk sizes.
func (m Machine) Size() Size {
	return Size{m.VCPUs, m.RAMMiB, m.RootBytes, m.EphemeralBytes, m.SwapBytes}
}

func (s Size) String() string {
	return fmt.Sprintf("%d vCPUs, %d MiB of RAM, a disk of %d GiB, %d GiB ephemeral and %d MiB of swap",
		s.VCPUs, s.RAMMiB, cloud.WholeGiB(s.RootBytes), cloud.WholeGiB(s.EphemeralBytes), s.SwapBytes/cloud.MiB)
}

// DomainName is what a server's guest is called on its hypervisor.
func DomainName(serverID string) string { return "ferry-" + serverID }

// CopyID names the copy that one attempt of one operation makes. No two attempts share files.
func CopyID(generation int64, attempt int) string { return fmt.Sprintf("%d-%d", generation, attempt) }

// Needs is what a host's hypervisor must offer to run the machine.
func (m Machine) Needs() []hosttrait.Trait {
	needs, e := slices.Clone(m.Hardware.Needs), m.Extras
	// Ports come and go after the needs were pinned. Only an adopted guest has interfaces besides its ports.
	if m.Hardware.Adopted == nil {
		needs = slices.DeleteFunc(needs, isNICNeed)
	}
	networked := len(m.Hardware.NICs) > 0 || m.Hardware.Adopted != nil
	for offer, needed := range map[hosttrait.Trait]bool{
		hosttrait.OfferTopology:      e.Topology != cloud.Topology{},
		hosttrait.OfferCPUFlags:      len(m.RequiredCPUFeatures()) > 0,
		hosttrait.OfferRNG:           e.RNG.Present,
		hosttrait.OfferWatchdog:      e.Watchdog != "",
		hosttrait.OfferDiskLimits:    e.DiskLimits != cloud.DiskLimits{},
		hosttrait.OfferNetworkLimits: networked && e.Inbound.Average+e.Outbound.Average > 0,
		hosttrait.OfferMultiqueue:    networked && e.Multiqueue,
	} {
		if needed {
			needs = append(needs, offer)
		}
	}
	for _, nic := range m.Hardware.NICs {
		needs = append(needs, nic.Needs()...)
	}
	return hosttrait.Set(append(needs, m.AgentNeeds()...))
}

// RequiredCPUFeatures lists the CPU features that the machine's required traits name. The guest gets them
// too.
func (m Machine) RequiredCPUFeatures() (names []string) {
	for _, trait := range m.Extras.Required {
		if name := hostfacts.CPUFeature(trait); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// AgentNeeds lists the capabilities without which an agent would leave out a part of the machine.
func (m Machine) AgentNeeds() (needs []hosttrait.Trait) {
	if m.HasAttachedDisks() {
		needs = append(needs, hosttrait.Devices)
	}
	if slices.ContainsFunc(m.Hardware.NICs, NIC.needsNewAgent) {
		needs = append(needs, hosttrait.Ports)
	}
	for _, disk := range m.Volumes() {
		needs = append(needs, hosttrait.Volumes)
		if disk.IsRemote() {
			needs = append(needs, hosttrait.OfferRBD)
		}
	}
	return hosttrait.Set(needs)
}
