package domainxml

import (
	"cmp"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// RenderRescue adds a rescued machine's rescue disk to a domain that has its other disks, and makes it the only one
// that the guest boots from.
func RenderRescue(domain *libvirtxml.Domain, m vm.Machine) {
	rescue, devices := m.Rescue, domain.Devices
	root := FindDisk(domain, vm.RootDisk)
	if rescue == nil || root == nil {
		return
	}
	domain.OS.BootDevices = nil
	for i := range devices.Disks {
		devices.Disks[i].Boot = nil
	}
	for i := range devices.Interfaces {
		devices.Interfaces[i].Boot = nil
	}
	bus := cmp.Or(rescue.Bus, root.Target.Bus)
	element := diskElement(vm.Disk{Name: vm.RescueDisk, Device: vm.DeviceAddress{Bus: bus}})
	element.Driver.Type, element.Boot = string(cloud.Qcow2), &libvirtxml.DomainDeviceBoot{Order: 1}
	if rescue.CDROM {
		element.Device, element.Driver.Discard, element.ReadOnly = "cdrom", "", &libvirtxml.DomainDiskReadOnly{}
	}
	addController(devices, bus)
	if rescue.Bus != "" {
		element.Target.Dev = freeTarget(devices.Disks, nil, bus)
		devices.Disks = append(devices.Disks, element)
		return
	}
	// A guest that finds two filesystems with one label takes the first, so the rescue disk goes before the others.
	// libvirt gives out addresses in the order of the targets.
	own := devices.Disks
	devices.Disks = nil
	for _, disk := range slices.Insert(own, 0, element) {
		disk.Target.Dev, disk.Address = freeTarget(devices.Disks, nil, disk.Target.Bus), nil
		devices.Disks = append(devices.Disks, disk)
	}
}

// addController gives the domain a controller for a bus, unless it has one or libvirt adds a suitable one by itself.
func addController(devices *libvirtxml.DomainDeviceList, bus string) {
	model := map[string]string{"scsi": "virtio-scsi", "usb": "qemu-xhci"}[bus]
	at := slices.IndexFunc(devices.Controllers, func(c libvirtxml.DomainController) bool { return c.Type == bus })
	switch {
	case model == "":
	case at < 0:
		devices.Controllers = append(devices.Controllers, libvirtxml.DomainController{Type: bus, Model: model})
	case devices.Controllers[at].Model == "none":
		devices.Controllers[at] = libvirtxml.DomainController{Type: bus, Model: model}
	}
}
