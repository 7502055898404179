package cloud

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Trait is something that a guest needs and a host may offer, written KIND:NAME.
type Trait string

// TraitKind is the first part of a trait.
type TraitKind string

// The kinds of trait.
const (
	BridgeTrait   TraitKind = "bridge"
	CPUTrait      TraitKind = "cpu"
	FirmwareTrait TraitKind = "firmware"
	MachineTrait  TraitKind = "machine"
	NetworkTrait  TraitKind = "network"
	VirtTrait     TraitKind = "virt"
	FeatureTrait  TraitKind = "feature"
	InputTrait    TraitKind = "input"
	TPMTrait      TraitKind = "tpm"
	VideoTrait    TraitKind = "video"
	// NamedTrait is the kind of those that go by Placement's names. Only the scheduler knows which a host has.
	NamedTrait TraitKind = "trait"
)

// Traits that stand for others.
const (
	AnyUEFI            Trait = "firmware:uefi"
	SecureBootFirmware Trait = "firmware:uefi with Secure Boot"
	// AnyBridge is offered by a host that only pretends to plug guests in.
	AnyBridge Trait = "bridge:*"
)

var traitWords = map[TraitKind]string{
	BridgeTrait: "bridge", CPUTrait: "CPU feature", FirmwareTrait: "firmware", MachineTrait: "machine type",
	NetworkTrait: "libvirt network", VirtTrait: "domain type", InputTrait: "input bus", TPMTrait: "TPM version", VideoTrait: "display adapter",
}

// Of names a trait of this kind.
func (k TraitKind) Of(name string) Trait { return Trait(string(k) + ":" + name) }

// All names several traits of this kind.
func (k TraitKind) All(names []string) (traits []Trait) {
	for _, name := range names {
		traits = append(traits, k.Of(name))
	}
	return traits
}

// Kind is the first part of the trait.
func (t Trait) Kind() TraitKind {
	kind, _, _ := strings.Cut(string(t), ":")
	return TraitKind(kind)
}

// TraitSet puts traits in order and drops the repeated ones.
func TraitSet(traits []Trait) []Trait { return slices.Compact(slices.Sorted(slices.Values(traits))) }

// Lacks lists the needs that a set of offers does not meet.
func Lacks(needs, offers []Trait) (lacks []Trait) {
	_, anyBridge := slices.BinarySearch(offers, AnyBridge)
	for _, need := range needs {
		if _, offered := slices.BinarySearch(offers, need); !offered && (!anyBridge || !strings.HasPrefix(string(need), string(BridgeTrait))) {
			lacks = append(lacks, need)
		}
	}
	return lacks
}

// DescribeLack words what Lacks found, such as "lacks the bridge br0 and the CPU features aes, avx".
func DescribeLack(lacks []Trait) string {
	names := map[TraitKind][]string{}
	for _, trait := range lacks {
		kind, name, _ := strings.Cut(string(trait), ":")
		names[TraitKind(kind)] = append(names[TraitKind(kind)], name)
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(names)) {
		noun := cmp.Or(traitWords[kind], string(kind))
		if len(names[kind]) > 1 {
			noun += "s"
		}
		parts = append(parts, "the "+noun+" "+strings.Join(names[kind], ", "))
	}
	return "lacks " + strings.Join(parts, " and ")
}
