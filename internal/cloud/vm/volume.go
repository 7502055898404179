package vm

import (
	"cmp"
	"slices"

	"github.com/ferry/ferry/internal/cloud"
)

// MaxVolumes is how many volumes one server may have. With its other devices, they fill one PCI bus.
const MaxVolumes = 12

// Volume says which volume a disk is.
type Volume struct {
	ID      string        `json:"id"`
	Backend cloud.Backend `json:"backend"`
	// Image is its name in Ceph, as POOL/IMAGE. A local volume has none, since it is layers like any other disk.
	Image    string `json:"image,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

const volumePrefix = "vol-"

// VolumeDisk names the disk of a volume that the server does not boot from. Each attachment has a name of its own,
// so a standby or a backup never takes an earlier attachment's data for this one's. A boot volume is the RootDisk.
func VolumeDisk(attachmentID string) string { return volumePrefix + attachmentID }

// IsVolume reports whether the disk is a volume of any type.
func (d Disk) IsVolume() bool { return d.Volume.ID != "" }

// IsLocalVolume reports whether the disk is a volume that lies among its server's files.
func (d Disk) IsLocalVolume() bool { return d.IsVolume() && !d.IsRemote() }

// IsRemote reports whether the disk lies on no host, and so has no files.
func (d Disk) IsRemote() bool { return d.Volume.Backend == cloud.RBDBackend }

// Volumes lists the machine's disks that are volumes.
func (m Machine) Volumes() []Disk {
	return slices.DeleteFunc(slices.Clone(m.Hardware.Disks), func(d Disk) bool { return !d.IsVolume() })
}

// LocalVolumes names the machine's disks that are local volumes.
func (m Machine) LocalVolumes() (names []string) {
	for _, disk := range m.Hardware.Disks {
		if disk.IsLocalVolume() {
			names = append(names, disk.Name)
		}
	}
	return names
}

// Disk returns the disk with a name.
func (m Machine) Disk(name string) (_ Disk, found bool) {
	for _, disk := range m.Disks() {
		if disk.Name == name {
			return disk, true
		}
	}
	return Disk{}, false
}

// BootsFromVolume reports whether the root disk is a volume.
func (m Machine) BootsFromVolume() bool {
	return slices.ContainsFunc(m.Hardware.Disks, func(d Disk) bool { return d.Name == RootDisk && d.IsVolume() })
}

// WithDisk returns the machine with a disk added, or put in the place of the one that has its name.
func (m Machine) WithDisk(disk Disk) Machine {
	disks := m.Disks()
	if at := slices.IndexFunc(disks, func(d Disk) bool { return d.Name == disk.Name }); at >= 0 {
		disks[at] = disk
	} else {
		disks = append(disks, disk)
	}
	m.Hardware.Disks = disks
	return m
}

// WithoutDisk returns the machine without one of its volumes. The other disks keep their addresses.
func (m Machine) WithoutDisk(name string) Machine {
	m.Hardware.Disks = slices.DeleteFunc(m.Disks(), func(d Disk) bool { return d.Name == name })
	return m
}

// rootBus is the bus for which the guest is known to have a driver.
func (m Machine) rootBus() string {
	root, _ := m.Disk(RootDisk)
	return cmp.Or(root.Device.Bus, m.Hardware.DiskBus, "virtio")
}

// NextVolumeAddress returns the bus and the target for one more volume. The hypervisor chooses its slot. Only
// virtio and SCSI take a disk while the guest runs.
func (m Machine) NextVolumeAddress() DeviceAddress {
	bus, taken := m.rootBus(), map[string]bool{}
	disks := m.Disks()
	for _, disk := range disks {
		taken[disk.Device.Target] = true
	}
	// A disk that has no target yet takes the first free one when the guest is defined.
	for _, disk := range disks {
		if disk.Device.Target == "" && disk.Name == ConfigDrive {
			taken[FreeTarget(m.Hardware.ConfigDriveBus(), taken)] = true
		} else if disk.Device.Target == "" {
			taken[FreeTarget(bus, taken)] = true
		}
	}
	if bus != "scsi" {
		bus = "virtio"
	}
	return DeviceAddress{Bus: bus, Target: FreeTarget(bus, taken)}
}

// RootAddress returns the bus and the target for a new server's boot volume.
func (m Machine) RootAddress() DeviceAddress {
	return DeviceAddress{Bus: m.rootBus(), Target: FreeTarget(m.rootBus(), nil)}
}

// FreeTarget returns the first of libvirt's names for a disk on a bus that is not taken.
func FreeTarget(bus string, taken map[string]bool) string {
	prefix := cmp.Or(map[string]string{"virtio": "vd", "ide": "hd"}[bus], "sd")
	for n := 0; ; n++ {
		if name := prefix + driveLetters(n); !taken[name] {
			return name
		}
	}
}

// driveLetters counts as Linux names its disks: a to z, and then aa.
func driveLetters(n int) string {
	letter := string(rune('a' + n%26))
	if n < 26 {
		return letter
	}
	return driveLetters(n/26-1) + letter
}
