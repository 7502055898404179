package hostinfo

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

// DescriptorDir is where QEMU's packages describe their firmware.
const DescriptorDir = "/usr/share/qemu/firmware"

// FirmwareFormatsSince is the first libvirt that reads a firmware's format. An older one ignores it, and
// takes any file for raw.
const FirmwareFormatsSince = 9_002_000

// Firmware is a UEFI build, and the template of its variables.
type Firmware struct{ Code, Variables FlashFile }

// FlashFile is a firmware, or the template of its variables.
type FlashFile struct {
	Filename string
	Format   cloud.DiskFormat
}

// declaredFormat returns the format attribute for the XML. It is empty for a raw file, since raw is the
// default in every libvirt.
func (f FlashFile) declaredFormat() string {
	if f.Format == cloud.Raw {
		return ""
	}
	return string(f.Format)
}

// descriptor is the part of QEMU's description of a firmware that Ferry reads.
type descriptor struct {
	Interfaces []string `json:"interface-types"`
	Mapping    struct {
		Executable FlashFile
		Template   FlashFile `json:"nvram-template"`
	}
	Targets  []struct{ Architecture string }
	Features []string
}

// matches reports whether the firmware enforces Secure Boot with keys enrolled. If secure is false, it
// reports instead whether the firmware runs on any machine type.
func (d descriptor) matches(secure bool) bool {
	if secure {
		return slices.Contains(d.Features, "secure-boot") && slices.Contains(d.Features, "enrolled-keys")
	}
	return !slices.Contains(d.Features, "requires-smm")
}

// FindFirmware returns the first matching UEFI firmware, and the paths of all installed loaders. It prefers
// raw to qcow2, because a qcow2 firmware would keep its guests off hosts with an older libvirt.
func FindFirmware(dir string, libvirtVersion uint64, secure bool) (chosen Firmware, loaders []string) {
	for _, pattern := range []string{"/usr/share/OVMF/*CODE*", "/usr/share/edk2/*/*CODE*", "/usr/share/ovmf/*.fd"} {
		found, _ := filepath.Glob(pattern)
		loaders = append(loaders, found...)
	}
	first := map[cloud.DiskFormat]Firmware{}
	paths, _ := filepath.Glob(filepath.Join(dir, "*.json"))
	for _, path := range paths {
		d, _ := durable.ReadJSON[descriptor](path)
		found := Firmware{d.Mapping.Executable, d.Mapping.Template}
		_, err := os.Stat(found.Code.Filename)
		if err != nil || len(d.Targets) == 0 || d.Targets[0].Architecture != definition.GuestArch {
			continue
		}
		loaders = append(loaders, found.Code.Filename)
		// libvirt wants both files in one format.
		format := found.Code.Format
		if slices.Contains(d.Interfaces, "uefi") && found.Variables.Format == format && d.matches(secure) {
			first[format] = cmp.Or(first[format], found)
		}
	}
	if libvirtVersion < FirmwareFormatsSince {
		return first[cloud.Raw], loaders
	}
	return cmp.Or(first[cloud.Raw], first[cloud.Qcow2]), loaders
}

// RefuseFirmware fails if this host could not load a domain's firmware.
func (p *Host) RefuseFirmware(domain *libvirtxml.Domain) error {
	path := definition.LoaderPath(domain)
	if path == "" {
		return nil
	}
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("its firmware is missing: %w", err)
	}
	formats := []string{domain.OS.Loader.Format, cmp.Or(domain.OS.NVRam, &libvirtxml.DomainNVRam{}).Format}
	if p.LibvirtVersion < FirmwareFormatsSince &&
		(formats[0] == string(cloud.Qcow2) || formats[1] == string(cloud.Qcow2)) {
		return fmt.Errorf("its firmware %s or its variables are in qcow2, which a libvirt before 9.2 would take for raw",
			path)
	}
	return nil
}
