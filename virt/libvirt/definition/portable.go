package definition

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/domainxml"
)

// ownershipElement matches Ferry's mark, with or without the prefix that libvirt gives it on a running
// domain.
var ownershipElement = regexp.MustCompile(`(?s)\s*<(?:\w+:)?server [^>]*` + OwnershipURI + `.*?</(?:\w+:)?server>`)

// RemoveHostDetails removes the server's size, and whatever is specific to the present host or its libvirt.
func RemoveHostDetails(domain *libvirtxml.Domain) {
	domain.ID, domain.CurrentMemory, domain.VCPU, domain.SecLabel = nil, nil, nil, nil
	removeOddMemory(domain)
	// The memory is kept if there are memory limits, because resize adjusts them relative to it.
	if domain.MemoryTune == nil {
		domain.Memory = nil
	}
	// An older libvirt accepts either automatic firmware selection or a path, but not both.
	if LoaderPath(domain) != "" {
		domain.OS.Firmware, domain.OS.FirmwareInfo = "", nil
	}
	if domain.Metadata != nil {
		domain.Metadata.XML = strings.TrimSpace(ownershipElement.ReplaceAllString(domain.Metadata.XML, ""))
	}
	devices := domain.Devices
	devices.Emulator = ""
	// The itco watchdog is part of every q35 machine. A newer libvirt lists it by itself, and an older one
	// would refuse it. Beside another watchdog, it takes that one's action.
	besideAnother := len(devices.Watchdogs) > 1
	devices.Watchdogs = slices.DeleteFunc(devices.Watchdogs, func(w libvirtxml.DomainWatchdog) bool {
		return w.Model == "itco" && (w.Action == "reset" || besideAnother)
	})
	for i := range devices.Disks {
		devices.Disks[i].BackingStore = nil
	}
	for i := range devices.Serials {
		devices.Serials[i].Source, devices.Serials[i].Log, devices.Serials[i].Protocol = PTYSource(), nil, nil
	}
	devices.Consoles = slices.DeleteFunc(devices.Consoles, isSerialConsole)
	for _, channel := range devices.Channels {
		if channel.Source != nil && channel.Source.UNIX != nil {
			*channel.Source.UNIX = libvirtxml.DomainChardevSourceUNIX{}
		}
	}
	// On another host, a display's port may be taken and its address may not exist.
	for _, display := range devices.Graphics {
		switch {
		case display.VNC != nil:
			display.VNC.Port, display.VNC.AutoPort = -1, "yes"
			if display.VNC.WebSocket != 0 {
				display.VNC.WebSocket = -1
			}
			portableListeners(&display.VNC.Listen, &display.VNC.Listeners)
		case display.Spice != nil:
			display.Spice.Port, display.Spice.TLSPort, display.Spice.AutoPort = 0, 0, "yes"
			portableListeners(&display.Spice.Listen, &display.Spice.Listeners)
		}
	}
}

// isSerialConsole matches the console of the first serial port, which libvirt adds by itself.
func isSerialConsole(c libvirtxml.DomainConsole) bool {
	return c.Target == nil || c.Target.Type == "serial"
}

func portableListeners(address *string, listeners *[]libvirtxml.DomainGraphicListener) {
	ip := net.ParseIP(*address)
	if *address != "" && !ip.IsUnspecified() && !ip.IsLoopback() {
		*address, *listeners = "127.0.0.1", nil
	}
}

// FilePaths returns a pointer to each path in the domain that names one of the guest's own files.
func FilePaths(domain *libvirtxml.Domain) (all []*string) {
	for _, disk := range domain.Devices.Disks {
		if domainxml.PathOf(disk.Source) != "" {
			all = append(all, &disk.Source.File.File)
		}
	}
	all = append(all, &domain.OS.Kernel, &domain.OS.Initrd)
	if domain.OS.NVRam != nil {
		all = append(all, &domain.OS.NVRam.NVRam)
	}
	return slices.DeleteFunc(all, func(path *string) bool { return *path == "" })
}

// PTYSource returns the source of a character device on a pseudo-terminal.
func PTYSource() *libvirtxml.DomainChardevSource {
	return &libvirtxml.DomainChardevSource{Pty: &libvirtxml.DomainChardevSourcePty{}}
}

// LoaderPath returns the path of a domain's firmware, or "" if the domain names none.
func LoaderPath(domain *libvirtxml.Domain) string {
	return cmp.Or(domain.OS.Loader, &libvirtxml.DomainLoader{}).Path
}

// picksFirmwareAtStart reports whether a definition asks for UEFI but names no firmware or NVRAM file. An
// older libvirt saves it so, and chooses the files at each start.
func picksFirmwareAtStart(domain *libvirtxml.Domain) bool {
	return domain.OS.Firmware == "efi" && LoaderPath(domain) == ""
}

// CopyFirmware copies the firmware that libvirt chose at a start into a saved definition that names none.
func CopyFirmware(saved, started *libvirtxml.Domain) {
	if picksFirmwareAtStart(saved) && LoaderPath(started) != "" {
		saved.OS.Loader, saved.OS.NVRam = started.OS.Loader, started.OS.NVRam
		if saved.Features != nil && started.Features != nil {
			saved.Features.SMM = started.Features.SMM
		}
	}
}

// RemovePartialChains removes incomplete backingStore lists, so that libvirt reads a disk's layers from their
// headers. A disk snapshot leaves only the upper layers in the saved definition. AppArmor's helper takes that
// list to be complete, so the guest would be denied its base.
func RemovePartialChains(domain *libvirtxml.Domain) (removed bool) {
	for i, disk := range domain.Devices.Disks {
		lowest := disk.BackingStore
		for lowest != nil && lowest.BackingStore != nil {
			lowest = lowest.BackingStore
		}
		// A complete list ends with an empty element.
		if lowest != nil && domainxml.PathOf(lowest.Source) != "" {
			domain.Devices.Disks[i].BackingStore, removed = nil, true
		}
	}
	return removed
}
