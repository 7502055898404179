package libvirt

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// refuseState finds what libvirt keeps of a domain that would not move with it.
func refuseState(conn *lv.Libvirt, domain lv.Domain) error {
	persistent, persistentErr := conn.DomainIsPersistent(domain)
	saved, savedErr := conn.DomainHasManagedSaveImage(domain, 0)
	snapshots, snapshotsErr := conn.DomainSnapshotNum(domain, 0)
	checkpoints, _, checkpointsErr := conn.DomainListAllCheckpoints(domain, 1, 0)
	state, _, stateErr := conn.DomainGetState(domain, 0)
	switch err := cmp.Or(persistentErr, savedErr, snapshotsErr, checkpointsErr, stateErr); {
	case err != nil:
		return err
	case persistent == 0:
		return errors.New("it is transient; define it first")
	case saved == 1, lv.DomainState(state) != lv.DomainRunning && lv.DomainState(state) != lv.DomainShutoff:
		return errors.New("it is paused or saved; resume it first")
	case snapshots > 0 || len(checkpoints) > 0:
		return errors.New("libvirt has snapshots or checkpoints of it, which would not move; delete them, or their metadata")
	}
	return nil
}

// refuseDevices finds what ties a domain to its host.
func refuseDevices(domain *libvirtxml.Domain) error {
	devices := domain.Devices
	var ties []string
	for tie, has := range map[string]bool{
		"a device passed through from the host": len(devices.Hostdevs) > 0 || len(devices.Smartcards) > 0,
		"a TPM":                                 len(devices.TPMs) > 0,
		"a directory shared with the host":      len(devices.Filesystems) > 0,
		"memory devices or a NUMA layout":       len(devices.Memorydevs)+len(devices.Shmems) > 0 || domain.NUMATune != nil || domain.CPU != nil && domain.CPU.Numa != nil,
		"vCPUs pinned to the host's":            domain.VCPU.CPUSet != "" || domain.CPUTune != nil && len(domain.CPUTune.VCPUPin) > 0,
		"huge pages":                            domain.MemoryBacking != nil && domain.MemoryBacking.MemoryHugePages != nil,
		"an architecture other than x86":        domain.OS.Type.Arch != guestArch && domain.OS.Type.Arch != "i686",
		"QEMU arguments of its own":             !onlyUserNICs(domain.QEMUCommandline),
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
		if s := nic.Source; s != nil && s.Bridge == nil && s.Network == nil && s.User == nil {
			ties = append(ties, "an interface that is on neither a bridge nor a libvirt network")
		}
	}
	for _, serial := range devices.Serials {
		if serial.Source != nil && serial.Source.Dev != nil {
			ties = append(ties, "a serial port of the host's")
		}
	}
	if len(ties) == 0 {
		return nil
	}
	slices.Sort(ties)
	return errors.New("it has " + strings.Join(ties, ", and "))
}

func refuseDisk(disk libvirtxml.DomainDisk) string {
	switch s := cmp.Or(disk.Source, &libvirtxml.DomainDiskSource{}); {
	case s.Block != nil && s.Block.Dev != "", disk.Device == "lun":
		return "a block device"
	case s.Network != nil:
		return "a network disk"
	case s.Volume != nil, s.Dir != nil, s.NVME != nil, s.VHostUser != nil:
		return "a disk that is not named as a file"
	case disk.Encryption != nil, s.Encryption != nil:
		return "an encrypted disk"
	case disk.Device == "disk" && (disk.Shareable != nil || disk.ReadOnly != nil || disk.Transient != nil):
		return "a shared, read-only or transient disk"
	case disk.Mirror != nil:
		return "a block job under way"
	}
	return ""
}

var userNICArg = regexp.MustCompile(`^(-netdev|-device|user,.*|[\w-]+,(.*,)?netdev=.*)$`)

func onlyUserNICs(line *libvirtxml.DomainQEMUCommandline) bool {
	return line == nil || !slices.ContainsFunc(line.Args, func(arg libvirtxml.DomainQEMUCommandlineArg) bool { return !userNICArg.MatchString(arg.Value) })
}
