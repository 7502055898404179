package cloud

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

// Hardware is what makes a server the same machine on every host. It starts as the wishes of the
// server's image, and is pinned when a hypervisor first defines the guest.
type Hardware struct {
	UEFI        bool   `json:"uefi,omitempty"`
	MachineType string `json:"machine_type,omitempty"`
	DiskBus     string `json:"disk_bus,omitempty"`
	CDBus       string `json:"cd_bus,omitempty"`
	NICModel    string `json:"nic_model,omitempty"`
	GuestAgent  bool   `json:"guest_agent,omitempty"`
	Windows     bool   `json:"windows,omitempty"`
	NICs        []NIC  `json:"nics,omitempty"`

	// Definition is the hypervisor's own, less the server's size and all paths. It holds the machine
	// type's version, the processor, the firmware, the devices' addresses and the SMBIOS identity.
	Definition string `json:"definition,omitempty"`
	// Needs is what a host must offer to run it, in order.
	Needs []Trait `json:"needs,omitempty"`
	// Attachments are the roles of the files that travel with the disks, such as the firmware's variables.
	Attachments []string `json:"attachments,omitempty"`
	// Adopted holds the size that each disk had, if Ferry did not make the guest.
	Adopted map[string]int64 `json:"adopted,omitempty"`
}

// NIC is a port with its network's settings, as they were when the server was made.
type NIC struct {
	NetworkID string       `json:"network_id"`
	Bridge    string       `json:"bridge"`
	MAC       string       `json:"mac"`
	Address   netip.Prefix `json:"address"`
	Gateway   netip.Addr   `json:"gateway,omitzero"`
	DNS       []netip.Addr `json:"dns,omitempty"`
}

// NewHardware reads an image's properties, and refuses a value that Ferry could not honour.
func NewHardware(properties map[string]string, nics []NIC) (h Hardware, err error) {
	choose := func(key string, choices ...string) string {
		value := cmp.Or(strings.ToLower(strings.TrimSpace(properties[key])), choices[0])
		if !slices.Contains(choices, value) {
			err = cmp.Or(err, error(fault.New(fault.Invalid, "The image's %s is %q, but must be one of: %s.", key, properties[key], strings.Join(choices, ", "))))
		}
		return value
	}
	h = Hardware{
		UEFI:        choose("hw_firmware_type", "bios", "uefi") == "uefi",
		MachineType: cmp.Or(strings.TrimSpace(properties["hw_machine_type"]), "pc"),
		DiskBus:     choose("hw_disk_bus", "virtio", "scsi", "sata", "ide"),
		NICModel:    choose("hw_vif_model", "virtio", "e1000", "e1000e", "rtl8139", "vmxnet3"),
		GuestAgent:  slices.Contains([]string{"yes", "true", "1"}, choose("hw_qemu_guest_agent", "no", "false", "0", "yes", "true", "1")),
		Windows:     choose("os_type", "linux", "windows") == "windows",
		NICs:        nics,
	}
	if strings.TrimSpace(properties["hw_cdrom_bus"]) != "" {
		h.CDBus = choose("hw_cdrom_bus", "ide", "sata", "scsi")
	}
	if h.Q35() && h.CDBus == "ide" {
		err = cmp.Or(err, error(fault.New(fault.Invalid, "The image's hw_cdrom_bus is ide, which the machine type %s lacks: use scsi or sata.", h.MachineType)))
	}
	if h.Q35() && h.DiskBus == "ide" {
		err = cmp.Or(err, error(fault.New(fault.Invalid, "The image's hw_disk_bus is ide, which the machine type %s lacks: use sata.", h.MachineType)))
	}
	// Every host has the default machine type, so most servers need nothing and cost the scheduler nothing.
	if h.MachineType != "pc" {
		h.Needs = append(h.Needs, MachineTrait.Of(h.MachineType))
	}
	if h.UEFI {
		h.Needs = append(h.Needs, AnyUEFI)
	}
	for _, nic := range nics {
		h.Needs = append(h.Needs, BridgeTrait.Of(nic.Bridge))
	}
	h.Needs = TraitSet(h.Needs)
	return h, err
}

// Q35 reports whether the machine type is of the family that has PCI Express and no IDE.
func (h Hardware) Q35() bool { return strings.Contains(h.MachineType, "q35") }

// ConfigDriveBus is the bus of the config drive's CD-ROM. Debian 12's cloud kernel has no SATA driver, so on q35
// it is SCSI, unless the guest boots from SATA or is Windows, which comes with no virtio-scsi driver.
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

// CPUFeatures lists those that a host must have to run it.
func (h Hardware) CPUFeatures() (names []string) {
	for _, need := range h.Needs {
		if name, is := strings.CutPrefix(string(need), string(CPUTrait.Of(""))); is {
			names = append(names, name)
		}
	}
	return names
}

// Without no longer needs these CPU features.
func (h Hardware) Without(features []string) Hardware {
	h.Needs = slices.DeleteFunc(slices.Clone(h.Needs), func(need Trait) bool {
		return slices.ContainsFunc(features, func(name string) bool { return need == CPUTrait.Of(name) })
	})
	return h
}

// LostIn lists the CPU features that a later pin of the same guest is without.
func (h Hardware) LostIn(later Hardware) []string {
	return h.Without(later.CPUFeatures()).CPUFeatures()
}
