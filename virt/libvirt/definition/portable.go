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

// ownershipElement matches Ferry's mark, with or without the prefix that libvirt gives it on a running domain.
var ownershipElement = regexp.MustCompile(`(?s)\s*<(?:\w+:)?server [^>]*` + OwnershipURI + `.*?</(?:\w+:)?server>`)

// RemoveHostDetails takes out the server's size, and what is true only of the present host or its libvirt.
func RemoveHostDetails(domain *libvirtxml.Domain) {
	domain.ID, domain.CurrentMemory, domain.VCPU, domain.SecLabel = nil, nil, nil, nil
	if domain.MemoryTune == nil { // whose limits are measured from the memory
		domain.Memory = nil
	}
	if LoaderPath(domain) != "" { // an older libvirt takes either a firmware's description or its path
		domain.OS.Firmware, domain.OS.FirmwareInfo = "", nil
	}
	if domain.Metadata != nil {
		domain.Metadata.XML = strings.TrimSpace(ownershipElement.ReplaceAllString(domain.Metadata.XML, ""))
	}
	devices := domain.Devices
	devices.Emulator = ""
	// It is part of every q35. A newer libvirt lists it by itself, and an older one would refuse it.
	// It takes the action of any other watchdog.
	besideAnother := len(devices.Watchdogs) > 1
	devices.Watchdogs = slices.DeleteFunc(devices.Watchdogs, func(w libvirtxml.DomainWatchdog) bool {
		return w.Model == "itco" && (w.Action == "reset" || besideAnother)
	})
	for i := range devices.Disks {
		devices.Disks[i].BackingStore = nil
	}
	for i := range devices.Serials {
		devices.Serials[i].Source, devices.Serials[i].Log, devices.Serials[i].Protocol = Terminal(), nil, nil
	}
	// libvirt makes the first serial port's console again.
	devices.Consoles = slices.DeleteFunc(devices.Consoles, func(c libvirtxml.DomainConsole) bool {
		return c.Target == nil || c.Target.Type == "serial"
	})
	for _, channel := range devices.Channels {
		if channel.Source != nil && channel.Source.UNIX != nil {
			*channel.Source.UNIX = libvirtxml.DomainChardevSourceUNIX{}
		}
	}
	for _, display := range devices.Graphics { // its port and its address may be taken, or missing, elsewhere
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

func portableListeners(address *string, listeners *[]libvirtxml.DomainGraphicListener) {
	ip := net.ParseIP(*address)
	if *address != "" && !ip.IsUnspecified() && !ip.IsLoopback() {
		*address, *listeners = "127.0.0.1", nil
	}
}

// FilePaths points to every path of a file that belongs to the guest.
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
	return slices.DeleteFunc(all, func(slot *string) bool { return *slot == "" })
}

// Terminal is a character device on a pseudo-terminal.
func Terminal() *libvirtxml.DomainChardevSource {
	return &libvirtxml.DomainChardevSource{Pty: &libvirtxml.DomainChardevSourcePty{}}
}

// LoaderPath names a domain's firmware, or is "".
func LoaderPath(domain *libvirtxml.Domain) string {
	return cmp.Or(domain.OS.Loader, &libvirtxml.DomainLoader{}).Path
}

// picksFirmwareAtStart is true of an older libvirt's saved definition, which then names no firmware and no file of variables.
func picksFirmwareAtStart(domain *libvirtxml.Domain) bool {
	return domain.OS.Firmware == "efi" && LoaderPath(domain) == ""
}

// CopyFirmware gives such a definition the firmware that was picked for it.
func CopyFirmware(saved, started *libvirtxml.Domain) {
	if picksFirmwareAtStart(saved) && LoaderPath(started) != "" {
		saved.OS.Loader, saved.OS.NVRam = started.OS.Loader, started.OS.NVRam
		if saved.Features != nil && started.Features != nil {
			saved.Features.SMM = started.Features.SMM
		}
	}
}

// RemovePartialChains makes libvirt read a disk's layers from their headers. A freeze leaves only the upper ones
// in the saved definition. AppArmor's helper takes that list as whole, so the guest would be denied its base.
func RemovePartialChains(domain *libvirtxml.Domain) (forgot bool) {
	for i, disk := range domain.Devices.Disks {
		lowest := disk.BackingStore
		for lowest != nil && lowest.BackingStore != nil {
			lowest = lowest.BackingStore
		}
		// A whole list ends with an empty element.
		if lowest != nil && domainxml.PathOf(lowest.Source) != "" {
			domain.Devices.Disks[i].BackingStore, forgot = nil, true
		}
	}
	return forgot
}
