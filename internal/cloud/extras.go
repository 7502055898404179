package cloud

import "slices"

// Extras are what a flavor and an image ask of a server besides its size. They are settled anew at each resize.
type Extras struct {
	Topology Topology `json:"topology,omitzero"`
	RNG      RNG      `json:"rng,omitzero"`
	// Watchdog is what happens when the guest stops feeding one, in libvirt's words. With "" there is none.
	Watchdog   string     `json:"watchdog,omitempty"`
	DiskLimits DiskLimits `json:"disk_limits,omitzero"`
	// Inbound and Outbound limit each of the guest's interfaces.
	Inbound    Bandwidth `json:"inbound,omitzero"`
	Outbound   Bandwidth `json:"outbound,omitzero"`
	Multiqueue bool      `json:"multiqueue,omitempty"`
	// Required and Forbidden are the traits that its host must have, and must not have, by Placement's names.
	Required  []string `json:"required_traits,omitempty"`
	Forbidden []string `json:"forbidden_traits,omitempty"`
}

// Topology is the layout of a guest's vCPUs.
type Topology struct {
	Sockets int `json:"sockets"`
	Cores   int `json:"cores"`
	Threads int `json:"threads"`
}

// RNG is a random-number device, which gives at most Bytes in each period if that is above 0.
type RNG struct {
	Present  bool `json:"present"`
	Bytes    int  `json:"bytes,omitempty"`
	PeriodMS int  `json:"period_ms,omitempty"`
}

// DiskLimits hold for each disk, in a second. 0 is no limit.
type DiskLimits struct {
	ReadBytes  int `json:"read_bytes,omitempty"`
	WriteBytes int `json:"write_bytes,omitempty"`
	TotalBytes int `json:"total_bytes,omitempty"`
	ReadOps    int `json:"read_ops,omitempty"`
	WriteOps   int `json:"write_ops,omitempty"`
	TotalOps   int `json:"total_ops,omitempty"`
}

// Bandwidth has Average and Peak in KiB a second, and Burst in KiB.
type Bandwidth struct {
	Average int `json:"average"`
	Peak    int `json:"peak,omitempty"`
	Burst   int `json:"burst,omitempty"`
}

// What a host offers if it can give a guest its Extras. An agent of an earlier release would ignore them, and offers none.
const (
	OfferTopology      Trait = "feature:processor topology"
	OfferCPUFlags      Trait = "feature:added processor features"
	OfferRNG           Trait = "feature:random-number device"
	OfferWatchdog      Trait = "feature:watchdog"
	OfferDiskLimits    Trait = "feature:disk rate limits"
	OfferNetworkLimits Trait = "feature:network rate limits"
	OfferMultiqueue    Trait = "feature:multiqueue interfaces"
)

// Needs is what a host's hypervisor must offer to run the machine.
func (m Machine) Needs() []Trait {
	needs, e, networked := slices.Clone(m.Hardware.Needs), m.Extras, len(m.Hardware.NICs) > 0 || m.Hardware.Adopted != nil
	for offer, needed := range map[Trait]bool{
		OfferTopology: e.Topology != Topology{}, OfferCPUFlags: len(e.CPUFeatures()) > 0, OfferRNG: e.RNG.Present,
		OfferWatchdog: e.Watchdog != "", OfferDiskLimits: e.DiskLimits != DiskLimits{},
		OfferNetworkLimits: networked && e.Inbound.Average+e.Outbound.Average > 0, OfferMultiqueue: networked && e.Multiqueue,
	} {
		if needed {
			needs = append(needs, offer)
		}
	}
	return TraitSet(needs)
}

// CPUFeatures lists those that the required traits name, which the guest is to have as well as its host.
func (e Extras) CPUFeatures() (names []string) {
	for _, trait := range e.Required {
		if name := cpuTraits[trait]; name != "" {
			names = append(names, name)
		}
	}
	return names
}
