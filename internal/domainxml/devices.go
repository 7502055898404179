// Package domainxml turns a server's disks and ports into the device elements of a libvirt domain, and reads
// their addresses back. It needs no hypervisor, so the controllers can convert between the two forms of
// pinned XML, vm.Hardware.Platform and vm.Hardware.Definition.
package domainxml

import (
	"cmp"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// Placeholder, followed by a disk's name or a file's role, stands for the file's path until a host fills it
// in.
const Placeholder = "/ferry/"

// RenderDevices gives a domain the machine's disks and ports. It is the only function that writes those
// elements. A device that the domain has already, as an adopted guest's does, is left as it is.
func RenderDevices(domain *libvirtxml.Domain, m vm.Machine) {
	devices, disks := domain.Devices, m.Disks()
	devices.Disks = slices.DeleteFunc(devices.Disks, func(element libvirtxml.DomainDisk) bool {
		return element.Device == "disk" && !slices.ContainsFunc(disks, func(d vm.Disk) bool { return isDisk(element, d) })
	})
	bus := cmp.Or(m.Hardware.DiskBus, "virtio")
	for i, disk := range disks {
		element := FindDisk(domain, disk.Name)
		if element == nil {
			if disk.Device.Target == "" {
				disk.Device.Bus = bus
				if disk.Name == vm.ConfigDrive {
					disk.Device.Bus = m.Hardware.ConfigDriveBus()
				}
				disk.Device.Target = freeTarget(devices.Disks, disks, disk.Device.Bus)
			}
			if disk.IsVolume() && i > 0 && disk.Device.Slot == "" && !isQ35(domain) {
				disk.Device.Slot = FreeSlot(m, disk, domain)
			}
			devices.Disks = append(devices.Disks, diskElement(disk))
			element = &devices.Disks[len(devices.Disks)-1]
		}
		if i == 0 { // A new disk goes on the root disk's bus, for which the guest is known to have a driver.
			bus = element.Target.Bus
		}
	}
	model := cmp.Or(m.Hardware.NICModel, "virtio")
	for i, nic := range m.Hardware.NICs {
		if _, present := NICAddress(domain, nic.MAC); present {
			continue
		}
		if nic.Device.Bus == vm.UserNetworking {
			addUserNIC(domain, m.Hardware.NICs, i, model)
		} else {
			devices.Interfaces = append(devices.Interfaces, interfaceElement(domain.UUID, nic, model))
		}
	}
}

func diskElement(disk vm.Disk) libvirtxml.DomainDisk {
	element := libvirtxml.DomainDisk{
		Device:  "disk",
		Source:  FileSource(Placeholder + disk.Name),
		Driver:  &libvirtxml.DomainDiskDriver{Name: "qemu", Type: string(cloud.Raw), Discard: "unmap"},
		Target:  &libvirtxml.DomainDiskTarget{Dev: disk.Device.Target, Bus: disk.Device.Bus},
		Address: parseSlot(disk.Device.Slot),
		Serial:  disk.Volume.ID,
	}
	if disk.Volume.ReadOnly {
		element.ReadOnly = &libvirtxml.DomainDiskReadOnly{}
	}
	if disk.Name == vm.ConfigDrive {
		element.Device, element.Driver.Discard, element.ReadOnly = "cdrom", "", &libvirtxml.DomainDiskReadOnly{}
	}
	return element
}

// freeTarget returns the first unused target name on a bus. It also avoids the targets of stored disks that
// have not been rendered yet.
func freeTarget(elements []libvirtxml.DomainDisk, disks []vm.Disk, bus string) string {
	taken := map[string]bool{}
	for _, element := range elements {
		taken[element.Target.Dev] = true
	}
	for _, disk := range disks {
		taken[disk.Device.Target] = true
	}
	return vm.FreeTarget(bus, taken)
}

// FindDisk returns the element whose source is the placeholder for a disk's name, or nil.
func FindDisk(domain *libvirtxml.Domain, name string) *libvirtxml.DomainDisk {
	for i, element := range domain.Devices.Disks {
		if isDisk(element, vm.Disk{Name: name}) {
			return &domain.Devices.Disks[i]
		}
	}
	return nil
}

// isDisk also knows a volume by its serial, since one in Ceph has no path.
func isDisk(element libvirtxml.DomainDisk, disk vm.Disk) bool {
	return PathOf(element.Source) == Placeholder+disk.Name || disk.IsVolume() && element.Serial == disk.Volume.ID
}

// FindVolume returns the element of a disk that is a volume, whatever its source is now, or nil.
func FindVolume(domain *libvirtxml.Domain, disk vm.Disk) *libvirtxml.DomainDisk {
	at := slices.IndexFunc(domain.Devices.Disks, func(e libvirtxml.DomainDisk) bool { return isDisk(e, disk) })
	if at < 0 {
		return nil
	}
	return &domain.Devices.Disks[at]
}

// AddressOf is where the guest sees a disk.
func AddressOf(element *libvirtxml.DomainDisk) vm.DeviceAddress {
	return vm.DeviceAddress{Bus: element.Target.Bus, Target: element.Target.Dev, Slot: formatSlot(element.Address)}
}

// FileSource is the source element for a local file.
func FileSource(path string) *libvirtxml.DomainDiskSource {
	return &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: path}}
}

// PathOf returns the path of a disk's source, or "" if the source is not a local file.
func PathOf(source *libvirtxml.DomainDiskSource) string {
	if source == nil || source.File == nil {
		return ""
	}
	return source.File.File
}
