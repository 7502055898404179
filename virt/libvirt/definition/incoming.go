package definition

import (
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt"
)

// AdaptIncoming fits the XML of a guest that runs on another host to this one. What the guest can see stays
// as it runs. What lies behind its devices is taken from defined, which is this host's definition of it.
func AdaptIncoming(live, defined *libvirtxml.Domain, disks []virt.Disk, sharesConsole bool) error {
	live.Metadata, live.SecLabel, live.Resource = defined.Metadata, nil, defined.Resource
	live.OS.NVRam, live.OS.Kernel, live.OS.Initrd = defined.OS.NVRam, defined.OS.Kernel, defined.OS.Initrd
	there, here := live.Devices, defined.Devices
	there.Emulator, there.Graphics = here.Emulator, here.Graphics
	if len(there.Interfaces) != len(here.Interfaces) || len(there.Serials) != len(here.Serials) ||
		len(there.Channels) != len(here.Channels) {
		return fmt.Errorf("the guest runs with %d interfaces, %d serial ports and %d channels, not %d, %d and %d",
			len(there.Interfaces), len(there.Serials), len(there.Channels),
			len(here.Interfaces), len(here.Serials), len(here.Channels))
	}
	if err := adaptInterfaces(there.Interfaces, here.Interfaces); err != nil {
		return err
	}
	for i, serial := range here.Serials {
		if serial.Log != nil && sharesConsole {
			serial.Log.Append = "on"
		}
		there.Serials[i].Source, there.Serials[i].Protocol, there.Serials[i].Log = serial.Source, nil, serial.Log
	}
	there.Consoles = slices.DeleteFunc(there.Consoles, isSerialConsole)
	for i, channel := range here.Channels {
		there.Channels[i].Source = channel.Source
	}
	for i := range there.Disks {
		if err := adaptDisk(&there.Disks[i], here.Disks, disks); err != nil {
			return err
		}
	}
	return nil
}

// adaptInterfaces pairs them by MAC address, since one that was plugged in again comes last. Those of an adopted guest
// that share an address are paired in order.
func adaptInterfaces(live, defined []libvirtxml.DomainInterface) error {
	left := slices.Clone(defined)
	for i := range live {
		nic := &live[i]
		at := slices.IndexFunc(left, func(d libvirtxml.DomainInterface) bool { return d.MAC.Address == nic.MAC.Address })
		if at < 0 {
			return fmt.Errorf("the guest runs with an interface %s that the server lacks", nic.MAC.Address)
		}
		nic.Source, nic.VirtualPort, nic.Target = left[at].Source, left[at].VirtualPort, left[at].Target
		left = slices.Delete(left, at, at+1)
	}
	return nil
}

func adaptDisk(live *libvirtxml.DomainDisk, defined []libvirtxml.DomainDisk, disks []virt.Disk) error {
	at := slices.IndexFunc(defined, func(d libvirtxml.DomainDisk) bool { return d.Target.Dev == live.Target.Dev })
	if at < 0 {
		return fmt.Errorf("the guest runs with a disk %s that the server lacks", live.Target.Dev)
	}
	own := defined[at]
	if there, here := ImageOf(live.Source), ImageOf(own.Source); there != here {
		return fmt.Errorf("the guest runs with the image %q as %s, and the server has %q", there, live.Target.Dev, here)
	} else if here == "" && domainxml.PathOf(live.Source) == "" { // The drive is empty.
		return nil
	}
	live.Source, live.BackingStore = own.Source, nil
	live.Driver.Type, live.Driver.Cache, live.Driver.IO = own.Driver.Type, own.Driver.Cache, own.Driver.IO
	// The chain is spelled out, because in a shared directory the headers may hold the other host's paths.
	for _, disk := range disks {
		if disk.Path != domainxml.PathOf(own.Source) {
			continue
		}
		live.BackingStore = &libvirtxml.DomainDiskBackingStore{}
		for _, file := range disk.Below {
			live.BackingStore = &libvirtxml.DomainDiskBackingStore{
				Source:       domainxml.FileSource(file.Path),
				Format:       &libvirtxml.DomainDiskFormat{Type: string(file.Format)},
				BackingStore: live.BackingStore,
			}
		}
	}
	return nil
}
