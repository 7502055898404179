package demand

import (
	"cmp"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Hardware computes the hardware that a new server keeps for life. Call Check on its flavor and image first.
func Hardware(flavor cloud.Flavor, properties map[string]string, nics []vm.NIC) (vm.Hardware, error) {
	r := newRequest(flavor, properties)
	return Unpinned(r.hardware(), nics), r.err
}

// Unpinned returns hardware with the same choices of firmware and devices, for a guest that no host has defined
// yet.
func Unpinned(h vm.Hardware, nics []vm.NIC) vm.Hardware {
	h.Platform, h.Definition, h.Disks, h.NICs = "", "", nil, nics
	h.MachineType = cmp.Or(h.MachineType, "pc")
	h.Needs = h.DeviceNeeds()
	// Every host has the default machine type, so most servers need nothing and cost the scheduler nothing.
	if h.MachineType != "pc" {
		h.Needs = append(h.Needs, hosttrait.MachineType.Of(h.MachineType))
	}
	if h.SecureBoot == vm.SecureBootRequired {
		h.Needs = append(h.Needs, hosttrait.SecureBootFirmware)
	} else if h.UEFI {
		h.Needs = append(h.Needs, hosttrait.AnyUEFI)
	}
	for _, nic := range nics {
		h.Needs = append(h.Needs, nic.Needs()...)
	}
	h.Needs = hosttrait.Set(h.Needs)
	return h
}

func (r *request) hardware() vm.Hardware {
	h := vm.Hardware{
		UEFI: r.property("hw_firmware_type") == "uefi", MachineType: cmp.Or(r.properties["hw_machine_type"], "pc"),
		DiskBus: cmp.Or(r.property("hw_disk_bus"), "virtio"), CDBus: r.property("hw_cdrom_bus"),
		NICModel: cmp.Or(r.property("hw_vif_model"), "virtio"), GuestAgent: isTrue(r.property("hw_qemu_guest_agent")),
		Windows: r.property("os_type") == "windows", TPM: r.tpm(), InputBus: r.property("hw_input_bus"),
		NoHeadroom: !isTrue(cmp.Or(r.property("ferry_headroom"), "true")),
	}
	if video := r.property("hw_video_model"); video != "vga" {
		h.Video = video
	}
	if r.property("hw_pointer_model") != "" {
		h.InputBus = cmp.Or(h.InputBus, "usb")
		if h.InputBus != "usb" {
			r.refuse("The image's hw_pointer_model is usbtablet, but its hw_input_bus is %s.", h.InputBus)
		}
	}
	r.applySecureBoot(&h)
	if h.Q35() && h.CDBus == "ide" {
		r.refuse("The image's hw_cdrom_bus is ide, which the machine type %s lacks: use scsi or sata.", h.MachineType)
	}
	if h.Q35() && h.DiskBus == "ide" {
		r.refuse("The image's hw_disk_bus is ide, which the machine type %s lacks: use sata.", h.MachineType)
	}
	if r.properties["img_hv_requested_version"]+r.properties["hypervisor_version_requires"] != "" &&
		r.properties["img_hv_type"]+r.properties["hypervisor_type"]+
			r.properties["hw_architecture"]+r.properties["architecture"] == "" {
		r.refuse("The image's img_hv_requested_version counts only beside an img_hv_type, which it lacks.")
	}
	return h
}

// secureBoot combines the flavor's and the image's Secure Boot settings. If one is optional, the other
// decides.
func (r *request) secureBoot() string {
	ofFlavor, ofImage := r.spec("os:secure_boot"), r.property("os_secure_boot")
	switch {
	case ofImage == vm.SecureBootOptional:
		return cmp.Or(ofFlavor, ofImage)
	case ofFlavor == vm.SecureBootOptional:
		return cmp.Or(ofImage, ofFlavor)
	}
	return r.agreed("os:secure_boot")
}

func (r *request) applySecureBoot(h *vm.Hardware) {
	wanted := r.secureBoot()
	possible := h.UEFI && (h.Q35() || r.properties["hw_machine_type"] == "")
	switch {
	case possible && (wanted == vm.SecureBootRequired || wanted == vm.SecureBootOptional):
		h.SecureBoot, h.MachineType = wanted, cmp.Or(r.properties["hw_machine_type"], "q35")
	case wanted != vm.SecureBootRequired:
	case !h.UEFI:
		r.refuse("Secure Boot (os_secure_boot, os:secure_boot) needs an image with hw_firmware_type=uefi.")
	default:
		r.refuse(
			"Secure Boot (os_secure_boot, os:secure_boot) needs the machine type q35, and the image's hw_machine_type is %s.",
			h.MachineType,
		)
	}
}

func (r *request) tpm() vm.TPM {
	version, model := r.agreed("hw:tpm_version"), r.agreed("hw:tpm_model")
	switch {
	case version == "" && model != "":
		r.refuse(
			"A TPM's model (hw:tpm_model, hw_tpm_model) needs its version beside it, in hw:tpm_version or hw_tpm_version.",
		)
	case model == "tpm-crb" && version != "2.0":
		r.refuse("The TPM model tpm-crb (hw:tpm_model, hw_tpm_model) needs version 2.0, not %s.", version)
	case version != "":
		return vm.TPM{Version: version, Model: cmp.Or(model, "tpm-tis")}
	}
	return vm.TPM{}
}

// CheckResize refuses a new flavor that asks for other hardware than a server was made with.
func CheckResize(flavor cloud.Flavor, has vm.Hardware) error {
	r := newRequest(flavor, nil)
	for _, d := range []struct{ key, has string }{
		{"hw:tpm_version", has.TPM.Version}, {"hw:tpm_model", has.TPM.Model},
		{"os:secure_boot", cmp.Or(has.SecureBoot, "disabled")},
	} {
		wanted := r.spec(d.key)
		if wanted != "" && wanted != d.has && wanted != vm.SecureBootOptional {
			r.refuse("Flavor %s has %s=%s, and the server was made with %s. A resize changes neither a TPM nor Secure Boot.",
				flavor.Name, d.key, wanted, cmp.Or(d.has, "none"))
		}
	}
	return r.err
}
