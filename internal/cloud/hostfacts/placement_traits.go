package hostfacts

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/fault"
)

// The traits in this file have their names from OpenStack Placement. Flavors and images use those names.

// cpuTraits gives libvirt's name for each processor feature that is a trait.
var cpuTraits = func() map[string]string {
	traits := map[string]string{}
	for _, name := range strings.Fields(`3dnow abm avx avx2 avx512bw avx512cd avx512dq avx512er avx512f avx512pf avx512vl avx512vnni
		avx512vbmi avx512ifma avx512vbmi2 avx512bitalg avx512-vpopcntdq amx-bf16 amx-int8 amx-tile bmi2 f16c fma4 mmx mpx sse sse2
		sse4.1 sse4.2 sse4a ssse3 svm tbm vmx xop`) {
		traits["HW_CPU_X86_"+strings.ToUpper(strings.NewReplacer("-", "", ".", "").Replace(name))] = name
	}
	for trait, name := range map[string]string{
		"AESNI":            "aes",
		"AVX512VAES":       "vaes",
		"AVX512GFNI":       "gfni",
		"AVX512VPCLMULQDQ": "vpclmulqdq",
		"BMI":              "bmi1",
		"CLMUL":            "pclmuldq",
		"FMA3":             "fma",
		"SHA":              "sha-ni",
		"SSE3":             "pni",
		"AMD_SVM":          "svm",
		"INTEL_VMX":        "vmx",
	} {
		traits["HW_CPU_X86_"+trait] = name
	}
	return traits
}()

// offeredTraits maps each of the other Placement traits to the entry in Facts.Offers that implies it.
var offeredTraits = map[string]hosttrait.Trait{
	"COMPUTE_SECURITY_TPM_1_2":          hosttrait.TPM.Of("1.2"),
	"COMPUTE_SECURITY_TPM_2_0":          hosttrait.TPM.Of("2.0"),
	"COMPUTE_SECURITY_UEFI_SECURE_BOOT": hosttrait.SecureBootFirmware,
}

// commonTraits are true of every host.
var commonTraits = strings.Fields(`HW_ARCH_X86_64 COMPUTE_NODE COMPUTE_IMAGE_TYPE_QCOW2 COMPUTE_IMAGE_TYPE_RAW
	COMPUTE_STORAGE_BUS_VIRTIO COMPUTE_STORAGE_BUS_SCSI COMPUTE_STORAGE_BUS_SATA COMPUTE_STORAGE_BUS_IDE COMPUTE_NET_VIF_MODEL_VIRTIO
	COMPUTE_NET_VIF_MODEL_E1000 COMPUTE_NET_VIF_MODEL_E1000E COMPUTE_NET_VIF_MODEL_RTL8139 COMPUTE_NET_VIF_MODEL_VMXNET3`)

const hyperthreading = "HW_CPU_HYPERTHREADING"

// ReportedTraits lists the traits that follow from what a host's agent reports.
func (f Facts) ReportedTraits() []string {
	traits := slices.Clone(commonTraits)
	for trait, feature := range cpuTraits {
		if f.Has(hosttrait.CPU.Of(feature)) && !slices.Contains(f.Withdrawn, feature) {
			traits = append(traits, trait)
		}
	}
	for trait, offer := range offeredTraits {
		if f.Has(offer) {
			traits = append(traits, trait)
		}
	}
	if f.CPU.Topology.Threads > 1 {
		traits = append(traits, hyperthreading)
	}
	slices.Sort(traits)
	return traits
}

// ReportableTraits lists every trait that a host may report.
func ReportableTraits() []string {
	all := slices.Concat(commonTraits, slices.Collect(maps.Keys(cpuTraits)), slices.Collect(maps.Keys(offeredTraits)))
	return slices.Sorted(slices.Values(append(all, hyperthreading)))
}

var customTrait = regexp.MustCompile(`^(CUSTOM_[A-Z0-9_]{1,248}|STORAGE_DISK_(SSD|HDD))$`)

// CheckCustomTrait refuses a name that an operator may not give to a host.
func CheckCustomTrait(name string) error {
	if !customTrait.MatchString(name) {
		return fault.New(fault.Invalid,
			"The trait %.60q cannot be set: a name must be CUSTOM_ and then capitals, digits and underscores, "+
				"or STORAGE_DISK_SSD or STORAGE_DISK_HDD. Hosts report the other standard traits themselves.", name)
	}
	return nil
}

// RequiredTraits lists the custom traits that an aggregate's metadata requires.
func RequiredTraits(metadata map[string]string) (traits []string) {
	for key, value := range metadata {
		trait, isTrait := strings.CutPrefix(key, "trait:")
		if isTrait && customTrait.MatchString(trait) && strings.EqualFold(strings.TrimSpace(value), "required") {
			traits = append(traits, trait)
		}
	}
	return traits
}

// IsTrait reports whether a host could have a trait of this name.
func IsTrait(name string) bool {
	return customTrait.MatchString(name) || slices.Contains(ReportableTraits(), name)
}

// CPUFeature gives libvirt's name for a trait that is a processor feature, and "" for any other trait.
func CPUFeature(trait string) string { return cpuTraits[trait] }
