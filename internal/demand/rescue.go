package demand

import (
	"cmp"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Rescue computes the rescue disk that an image gives a server with the given hardware. The guest keeps that hardware,
// so of the image's other demands only its firmware counts.
func Rescue(base cloud.Base, properties map[string]string, has vm.Hardware) (vm.Rescue, error) {
	own := map[string]string{}
	for _, key := range []string{"hw_rescue_device", "hw_rescue_bus", "hw_firmware_type"} {
		own[key] = properties[key]
	}
	if err := Check(ImageProperty, own, assumeAllFilters); err != nil {
		return vm.Rescue{}, err
	}
	r := newRequest(cloud.Flavor{}, own)
	device, firmware := r.property("hw_rescue_device"), r.property("hw_firmware_type")
	rescue := vm.Rescue{Base: base, Bus: r.property("hw_rescue_bus"), CDROM: device == "cdrom"}
	if rescue.CDROM {
		rescue.Bus = cmp.Or(rescue.Bus, has.ConfigDriveBus())
	} else if device != "" {
		rescue.Bus = cmp.Or(rescue.Bus, has.DiskBus, "virtio")
	}
	switch {
	case firmware != "" && (firmware == "uefi") != has.HasUEFI():
		r.refuse("The rescue image's hw_firmware_type is %s, and the server has the other firmware.", firmware)
	case rescue.CDROM && rescue.Bus == "virtio":
		r.refuse("The rescue image's hw_rescue_device is cdrom, which its hw_rescue_bus, virtio, cannot carry.")
	case rescue.Bus == "ide" && has.Q35():
		r.refuse("The rescue image's hw_rescue_bus is ide, which the machine type %s lacks: use scsi or sata.",
			has.MachineType)
	}
	return rescue, r.err
}
