package libvirt

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
)

const descriptorDir = "/usr/share/qemu/firmware"

// firmwareFormatsSince is the first libvirt that reads a firmware's format. An older one ignores it, and takes any file for raw.
const firmwareFormatsSince = 9_002_000

// firmware is a UEFI build, and the template of its variables.
type firmware struct{ Code, Variables flashFile }

type flashFile struct {
	Filename string
	Format   cloud.DiskFormat
}

// declaredFormat is empty for a raw file, which any libvirt takes a firmware for.
func (f flashFile) declaredFormat() string {
	if f.Format == cloud.Raw {
		return ""
	}
	return string(f.Format)
}

// descriptor is the part of QEMU's description of a firmware that Ferry reads.
type descriptor struct {
	Interfaces []string `json:"interface-types"`
	Mapping    struct {
		Executable flashFile
		Template   flashFile `json:"nvram-template"`
	}
	Targets  []struct{ Architecture string }
	Features []string
}

// suits reports whether it enforces Secure Boot with keys enrolled or, if that is not wanted, runs on any machine type.
func (d descriptor) suits(secure bool) bool {
	if secure {
		return slices.Contains(d.Features, "secure-boot") && slices.Contains(d.Features, "enrolled-keys")
	}
	return !slices.Contains(d.Features, "requires-smm")
}

// findFirmware returns the first UEFI that suits, and every loader there is. A raw one goes before a
// qcow2 one, which would keep its guests from hosts with an older libvirt.
func findFirmware(dir string, libvirtVersion uint64, secure bool) (chosen firmware, loaders []string) {
	for _, pattern := range []string{"/usr/share/OVMF/*CODE*", "/usr/share/edk2/*/*CODE*", "/usr/share/ovmf/*.fd"} {
		found, _ := filepath.Glob(pattern)
		loaders = append(loaders, found...)
	}
	first := map[cloud.DiskFormat]firmware{}
	paths, _ := filepath.Glob(filepath.Join(dir, "*.json"))
	for _, path := range paths {
		d, _ := durable.ReadJSON[descriptor](path)
		found := firmware{d.Mapping.Executable, d.Mapping.Template}
		if _, err := os.Stat(found.Code.Filename); err != nil || len(d.Targets) == 0 || d.Targets[0].Architecture != guestArch {
			continue
		}
		loaders = append(loaders, found.Code.Filename)
		// libvirt wants both files in one format.
		if format := found.Code.Format; slices.Contains(d.Interfaces, "uefi") && found.Variables.Format == format && d.suits(secure) {
			first[format] = cmp.Or(first[format], found)
		}
	}
	if libvirtVersion < firmwareFormatsSince {
		return first[cloud.Raw], loaders
	}
	return cmp.Or(first[cloud.Raw], first[cloud.Qcow2]), loaders
}

func loaderPath(domain *libvirtxml.Domain) string {
	return cmp.Or(domain.OS.Loader, &libvirtxml.DomainLoader{}).Path
}

// picksFirmwareAtStart is true of an older libvirt's saved definition, which then names no firmware and no file of variables.
func picksFirmwareAtStart(domain *libvirtxml.Domain) bool {
	return domain.OS.Firmware == "efi" && loaderPath(domain) == ""
}

// copyFirmware gives such a definition the firmware that was picked for it.
func copyFirmware(saved, started *libvirtxml.Domain) {
	if picksFirmwareAtStart(saved) && loaderPath(started) != "" {
		saved.OS.Loader, saved.OS.NVRam = started.OS.Loader, started.OS.NVRam
		if saved.Features != nil && started.Features != nil {
			saved.Features.SMM = started.Features.SMM
		}
	}
}
