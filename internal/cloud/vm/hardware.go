package vm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
)

// Hardware is what makes a server the same machine on every host. It starts as what the server's image asks
// for, and is pinned when a hypervisor first defines the guest.
type Hardware struct {
	UEFI        bool   `json:"uefi,omitempty"`
	MachineType string `json:"machine_type,omitempty"`
	DiskBus     string `json:"disk_bus,omitempty"`
	CDBus       string `json:"cd_bus,omitempty"`
	NICModel    string `json:"nic_model,omitempty"`
	GuestAgent  bool   `json:"guest_agent,omitempty"`
	Windows     bool   `json:"windows,omitempty"`
	NoHeadroom  bool   `json:"no_headroom,omitempty"`
	SecureBoot  string `json:"secure_boot,omitempty"`
	TPM         TPM    `json:"tpm,omitzero"`
	// Video is the display adapter's model, or "" for the default. InputBus is the bus of the tablet and the
	// keyboard.
	Video    string `json:"video,omitempty"`
	InputBus string `json:"input_bus,omitempty"`

	// Disks and NICs are stored as rows of their own. Use Machine.Disks, which also applies the flavor.
	Disks []Disk `json:"disks,omitempty"`
	NICs  []NIC  `json:"nics,omitempty"`

	// Platform is the hypervisor's definition of the guest without its size, files, disks and ports. It holds
	// the machine type's version, the processor, the firmware, the controllers and the SMBIOS identity.
	Platform string `json:"platform,omitempty"`
	// Definition takes the place of Platform, and includes the disks and the ports. An adopted guest has one,
	// so that it keeps the devices that it came with. An agent without the devices capability knows no other
	// form.
	Definition string `json:"definition,omitempty"`
	// Needs lists the traits that a host must offer to run the guest. It is sorted.
	Needs []hosttrait.Trait `json:"needs,omitempty"`
	// AuxFiles are the roles of the files that travel with the disks, such as the firmware's variables.
	AuxFiles []string `json:"attachments,omitempty"`
	// Adopted maps each disk to the size that it had at adoption. It is nil if Ferry created the guest.
	Adopted map[string]int64 `json:"adopted,omitempty"`
}

// TPM describes an emulated TPM, with Nova's names for its version and its model.
type TPM struct {
	Version string `json:"version"`
	Model   string `json:"model"`
}

// The values of Hardware.SecureBoot. Pinning the hardware turns optional into required or "".
const (
	SecureBootRequired = "required"
	SecureBootOptional = "optional"
)

// DeviceNeeds lists the traits that a host must offer for the devices that the guest's image or flavor has
// asked for.
func (h Hardware) DeviceNeeds() (needs []hosttrait.Trait) {
	for kind, name := range map[hosttrait.Kind]string{
		hosttrait.TPM: h.TPM.Version, hosttrait.Video: h.Video, hosttrait.Input: h.InputBus,
	} {
		if name != "" {
			needs = append(needs, kind.Of(name))
		}
	}
	return needs
}

// Pin returns the pinned domain XML, from whichever of Platform and Definition holds it. It is "" until the
// guest is first defined.
func (h Hardware) Pin() string { return cmp.Or(h.Platform, h.Definition) }

// WithPin returns the hardware with new pinned XML, in the same field as the old.
func (h Hardware) WithPin(text string) Hardware {
	if h.Definition != "" {
		h.Definition = text
	} else {
		h.Platform = text
	}
	return h
}

// SamePin reports whether a later report of a guest's hardware says nothing new, and so need not be stored.
func (h Hardware) SamePin(other Hardware) bool {
	sameDisk := func(a, b Disk) bool {
		return a.Name == b.Name && a.Bytes == b.Bytes && a.Device == b.Device && a.Volume == b.Volume
	}
	sameNIC := func(a, b NIC) bool { return a.MAC == b.MAC && a.Device == b.Device }
	return h.Pin() == other.Pin() && slices.Equal(h.Needs, other.Needs) &&
		slices.EqualFunc(h.Disks, other.Disks, sameDisk) && slices.EqualFunc(h.NICs, other.NICs, sameNIC)
}

// Q35 reports whether the machine type is of the family that has PCI Express and no IDE.
func (h Hardware) Q35() bool { return strings.Contains(h.MachineType, "q35") }

// ConfigDriveBus is the bus of the config drive's CD-ROM. Debian 12's cloud kernel has no SATA driver, so on
// q35 it is SCSI, unless the guest boots from SATA or is Windows, which comes with no virtio-scsi driver.
func (h Hardware) ConfigDriveBus() string {
	switch {
	case h.CDBus != "":
		return h.CDBus
	case !h.Q35():
		return "ide"
	case h.Windows || h.DiskBus == "sata":
		return "sata"
	}
	return "scsi"
}

// CPUFeatures lists the CPU features that a host must have to run the guest.
func (h Hardware) CPUFeatures() (names []string) {
	for _, need := range h.Needs {
		if name, is := strings.CutPrefix(string(need), string(hosttrait.CPU.Of(""))); is {
			names = append(names, name)
		}
	}
	return names
}

// WithoutCPUFeatures returns the hardware with these CPU features removed from its Needs.
func (h Hardware) WithoutCPUFeatures(features []string) Hardware {
	h.Needs = slices.DeleteFunc(slices.Clone(h.Needs), func(need hosttrait.Trait) bool {
		return slices.ContainsFunc(features, func(name string) bool { return need == hosttrait.CPU.Of(name) })
	})
	return h
}

// CPUFeaturesLostIn lists the CPU features that h has and a later pin of the same guest lacks.
func (h Hardware) CPUFeaturesLostIn(later Hardware) []string {
	return h.WithoutCPUFeatures(later.CPUFeatures()).CPUFeatures()
}
