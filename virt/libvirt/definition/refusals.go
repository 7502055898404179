package definition

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/domainxml"
)

// RefusePending fails if a domain's next start would differ from how it runs now, or if its firmware is not
// known yet.
func RefusePending(saved, live *libvirtxml.Domain) error {
	if picksFirmwareAtStart(saved) {
		return errors.New("libvirt names its UEFI firmware and variables only while it runs; start it first")
	} else if !IsRunning(live) {
		return nil
	}
	changes, err := Compare(saved, live, true)
	if err != nil || len(changes) == 0 {
		return err
	}
	return fmt.Errorf("it runs otherwise than its saved definition says: %s; make the two agree, or shut it down first",
		strings.Join(changes, ", "))
}

// RefuseDevices fails if anything ties a domain to its host. The error names every such device and setting.
func RefuseDevices(domain *libvirtxml.Domain) error {
	devices := domain.Devices
	var ties []string
	tune, boot := cmp.Or(domain.CPUTune, &libvirtxml.DomainCPUTune{}), domain.OS
	nvram := cmp.Or(boot.NVRam, &libvirtxml.DomainNVRam{})
	perVCPUSettings := len(tune.VCPUSched) + len(tune.CacheTune) + len(tune.MemoryTune)
	for tie, has := range map[string]bool{
		"a device passed through from the host": len(devices.Hostdevs)+len(devices.Smartcards) > 0 ||
			slices.ContainsFunc(devices.Inputs, func(input libvirtxml.DomainInput) bool {
				return input.Type == "passthrough" || input.Type == "evdev"
			}),
		"a TPM":                            len(devices.TPMs) > 0,
		"a directory shared with the host": len(devices.Filesystems) > 0,
		"memory devices or a NUMA layout": len(devices.Memorydevs)+len(devices.Shmems) > 0 ||
			domain.NUMATune != nil || domain.CPU != nil && domain.CPU.Numa != nil,
		"vCPUs pinned to the host's":                             domain.VCPU.CPUSet != "" || len(tune.VCPUPin) > 0,
		"threads pinned to the host's CPUs":                      tune.EmulatorPin != nil || len(tune.IOThreadPin) > 0,
		"a scheduler, cache or memory bandwidth of single vCPUs": perVCPUSettings > 0,
		"limits on the host's block devices": domain.BlockIOTune != nil &&
			len(domain.BlockIOTune.Device) > 0,
		"a resource partition of its own": domain.Resource != nil &&
			!slices.Contains([]string{"", "/machine"}, domain.Resource.Partition),
		"huge pages": domain.MemoryBacking != nil &&
			domain.MemoryBacking.MemoryHugePages != nil,
		"encrypted memory": domain.LaunchSecurity != nil,
		"a lease":          len(devices.Leases) > 0,
		"a fixed vsock address": devices.VSock != nil &&
			devices.VSock.CID != nil && devices.VSock.CID.Auto == "no",
		"a display that uses the host's screen or GPU":      slices.ContainsFunc(devices.Graphics, usesHostsDisplay),
		"a source of randomness that another host may lack": slices.ContainsFunc(devices.RNGs, usesHostsRandomness),
		"ACPI tables, a shim, a device tree or firmware settings from files": boot.ACPI != nil ||
			boot.Shim != "" || boot.DTB != "" || slices.ContainsFunc(domain.SysInfo, readsFiles),
		"UEFI variables that are not in a file of their own": nvram.Source != nil && nvram.Source.File == nil ||
			boot.VarStore != nil ||
			boot.Loader != nil && boot.Loader.Type == "pflash" && boot.Loader.Readonly != "yes" && boot.Loader.Path != "",
		"an architecture other than x86": boot.Type.Arch != GuestArch && boot.Type.Arch != "i686",
		"QEMU arguments of its own":      !onlyUserNICs(domain.QEMUCommandline),
	} {
		if has {
			ties = append(ties, tie)
		}
	}
	for _, disk := range devices.Disks {
		if kind := refuseDisk(disk); kind != "" {
			ties = append(ties, fmt.Sprintf("%s (%s)", kind, disk.Target.Dev))
		}
	}
	for _, nic := range devices.Interfaces {
		s := nic.Source
		if s != nil && s.Bridge == nil && s.Network == nil && s.User == nil {
			ties = append(ties, "an interface that is on neither a bridge nor a libvirt network")
		}
	}
	for _, serial := range devices.Serials {
		if serial.Source != nil && serial.Source.Dev != nil {
			ties = append(ties, "a serial port of the host's")
		}
	}
	for kind, sources := range otherCharacterDevices(devices) {
		if slices.ContainsFunc(sources, hasHostBackend) {
			ties = append(ties, "a "+kind+" that ends in a file, a device or a port of the host's")
		}
	}
	if len(ties) == 0 {
		return nil
	}
	slices.Sort(ties)
	return errors.New("it has " + strings.Join(ties, ", and "))
}

func usesHostsDisplay(display libvirtxml.DomainGraphic) bool {
	return display.VNC == nil && (display.Spice == nil || display.Spice.GL != nil && display.Spice.GL.Enable == "yes")
}

func usesHostsRandomness(rng libvirtxml.DomainRNG) bool {
	from := cmp.Or(rng.Backend, &libvirtxml.DomainRNGBackend{})
	return from.EGD != nil ||
		from.Random != nil && !slices.Contains([]string{"", "/dev/random", "/dev/urandom"}, from.Random.Device)
}

func readsFiles(info libvirtxml.DomainSysInfo) bool {
	return info.FWCfg != nil &&
		slices.ContainsFunc(info.FWCfg.Entry, func(entry libvirtxml.DomainSysInfoEntry) bool { return entry.File != "" })
}

// otherCharacterDevices returns the sources of character devices by kind. It leaves out serial ports and the
// UNIX sockets of channels, which each host creates anew.
func otherCharacterDevices(devices *libvirtxml.DomainDeviceList) map[string][]*libvirtxml.DomainChardevSource {
	sources := map[string][]*libvirtxml.DomainChardevSource{}
	for _, port := range devices.Parallels {
		sources["parallel port"] = append(sources["parallel port"], port.Source)
	}
	for _, console := range devices.Consoles {
		if console.Target != nil && console.Target.Type != "serial" {
			sources["console"] = append(sources["console"], console.Source)
		}
	}
	for _, channel := range devices.Channels {
		if channel.Source != nil && channel.Source.UNIX == nil {
			sources["channel"] = append(sources["channel"], channel.Source)
		}
	}
	for _, usb := range devices.RedirDevs {
		sources["redirected USB device"] = append(sources["redirected USB device"], usb.Source)
	}
	return sources
}

func hasHostBackend(s *libvirtxml.DomainChardevSource) bool {
	return s != nil && (s.Dev != nil || s.File != nil || s.Pipe != nil || s.TCP != nil || s.UDP != nil || s.UNIX != nil)
}

func refuseDisk(disk libvirtxml.DomainDisk) string {
	s := cmp.Or(disk.Source, &libvirtxml.DomainDiskSource{})
	switch {
	case s.Block != nil && s.Block.Dev != "", disk.Device == "lun":
		return "a block device"
	case s.Network != nil:
		return "a network disk"
	case s.Volume != nil, s.Dir != nil, s.NVME != nil, s.VHostUser != nil, s.VHostVDPA != nil, s.Slices != nil:
		return "a disk that is not named as a file"
	case disk.Encryption != nil, s.Encryption != nil:
		return "an encrypted disk"
	case disk.Device == "disk" && (disk.Shareable != nil || disk.ReadOnly != nil || disk.Transient != nil):
		return "a shared, read-only or transient disk"
	case disk.Device != "disk" && disk.ReadOnly == nil && domainxml.PathOf(s) != "":
		// A move copies media while the guest runs, so they must not change.
		return "a medium that it can write to"
	case disk.Mirror != nil:
		return "a block job under way"
	}
	return ""
}

var userNICArg = regexp.MustCompile(`^(-netdev|-device|user,.*|[\w-]+,(.*,)?netdev=.*)$`)

func onlyUserNICs(line *libvirtxml.DomainQEMUCommandline) bool {
	return line == nil ||
		!slices.ContainsFunc(line.Args, func(arg libvirtxml.DomainQEMUCommandlineArg) bool {
			return !userNICArg.MatchString(arg.Value)
		})
}

// GuestArch is the one architecture that Ferry defines guests for.
const GuestArch = "x86_64"
