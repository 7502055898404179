// Package hosttrait names what a guest can need and a host can offer.
// The types are stored and sent as JSON, so their field tags and constant values never change.
package hosttrait

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
)

// Trait is something that a guest needs and a host may offer, written KIND:NAME.
type Trait string

// Kind is the first part of a trait.
type Kind string

// The kinds of trait.
const (
	Agent       Kind = "agent"
	Bridge      Kind = "bridge"
	CPU         Kind = "cpu"
	Firmware    Kind = "firmware"
	MachineType Kind = "machine"
	Network     Kind = "network"
	DomainType  Kind = "virt"
	Feature     Kind = "feature"
	Input       Kind = "input"
	TPM         Kind = "tpm"
	Video       Kind = "video"
	// Provider names a physical network that the host's OVN chassis is connected to.
	Provider Kind = "provider"
	// Chassis gives the name of the host's OVN chassis. No guest needs it.
	Chassis Kind = "chassis"
	// Placement is the kind of the traits that have OpenStack Placement's names. Only the scheduler knows which
	// of them a host has.
	Placement Kind = "trait"
)

// These traits stand for a whole class of firmware or bridges, rather than for one by name.
const (
	AnyUEFI            Trait = "firmware:uefi"
	SecureBootFirmware Trait = "firmware:uefi with Secure Boot"
	// AnyBridge satisfies the need for any bridge. A host offers it if it connects guests to no real bridge,
	// because it is simulated or uses user-mode networking.
	AnyBridge Trait = "bridge:*"
	// AnyProvider is the same for provider networks. Only a simulated host offers it.
	AnyProvider Trait = "provider:*"
)

var kindNouns = map[Kind]string{
	Agent:       "agent capability",
	Bridge:      "bridge",
	CPU:         "CPU feature",
	Firmware:    "firmware",
	MachineType: "machine type",
	Network:     "libvirt network",
	DomainType:  "domain type",
	Provider:    "provider network",
	Input:       "input bus",
	TPM:         "TPM version",
	Video:       "display adapter",
}

// Of names a trait of this kind.
func (k Kind) Of(name string) Trait { return Trait(string(k) + ":" + name) }

// All names several traits of this kind.
func (k Kind) All(names []string) (traits []Trait) {
	for _, name := range names {
		traits = append(traits, k.Of(name))
	}
	return traits
}

// Kind is the first part of the trait.
func (t Trait) Kind() Kind {
	kind, _, _ := strings.Cut(string(t), ":")
	return Kind(kind)
}

// Set sorts traits and removes duplicates.
func Set(traits []Trait) []Trait { return slices.Compact(slices.Sorted(slices.Values(traits))) }

// Missing lists the needs that the offers do not meet. The offers must be sorted.
func Missing(needs, offers []Trait) (missing []Trait) {
	for _, need := range needs {
		_, offered := slices.BinarySearch(offers, need)
		if kind := need.Kind(); !offered && (kind == Bridge || kind == Provider) {
			_, offered = slices.BinarySearch(offers, kind.Of("*"))
		}
		if !offered {
			missing = append(missing, need)
		}
	}
	return missing
}

// DescribeMissing describes the result of Missing, as in "lacks the bridge br0 and the CPU features aes,
// avx".
func DescribeMissing(missing []Trait) string {
	names := map[Kind][]string{}
	for _, trait := range missing {
		kind, name, _ := strings.Cut(string(trait), ":")
		names[Kind(kind)] = append(names[Kind(kind)], name)
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(names)) {
		noun := cmp.Or(kindNouns[kind], string(kind))
		noun = english.PluralWord(len(names[kind]), noun, "")
		parts = append(parts, "the "+noun+" "+strings.Join(names[kind], ", "))
	}
	return "lacks " + strings.Join(parts, " and ")
}

// A host offers these traits if it can apply the matching parts of a guest's Extras. An agent of an earlier
// release would ignore the Extras, and it offers none of these traits.
const (
	OfferTopology      Trait = "feature:processor topology"
	OfferCPUFlags      Trait = "feature:added processor features"
	OfferRNG           Trait = "feature:random-number device"
	OfferWatchdog      Trait = "feature:watchdog"
	OfferDiskLimits    Trait = "feature:disk rate limits"
	OfferNetworkLimits Trait = "feature:network rate limits"
	OfferMultiqueue    Trait = "feature:multiqueue interfaces"
)

// OfferRBD means that the host is set up for volumes in Ceph.
const OfferRBD Trait = "feature:rbd volumes"

const (
	// OfferOVN means that the host is an OVN chassis.
	OfferOVN Trait = "feature:OVN networks"
	// OfferGateway means that the chassis is marked as a gateway for routers.
	OfferGateway Trait = "feature:OVN gateway"
)

// Name is the second part of the trait.
func (t Trait) Name() string {
	_, name, _ := strings.Cut(string(t), ":")
	return name
}
