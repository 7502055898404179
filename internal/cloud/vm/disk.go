package vm

import (
	"fmt"
	"slices"

	"github.com/google/uuid"
)

// The names of the disks that a flavor gives. An adopted server may have more, named by DataDisk.
const (
	RootDisk      = "root"
	EphemeralDisk = "ephemeral"
	SwapDisk      = "swap"
	ConfigDrive   = "config"
)

// DataDisk names an adopted server's nth disk, counting from 0.
func DataDisk(n int) string {
	if n < 2 {
		return []string{RootDisk, EphemeralDisk}[n]
	}
	return fmt.Sprint("data", n)
}

// Disk is one of a server's disks.
type Disk struct {
	ID string `json:"id,omitempty"`
	// Name is unique within the server, and starts the names of the disk's files.
	Name   string        `json:"name"`
	Bytes  int64         `json:"bytes,omitempty"`
	Device DeviceAddress `json:"device,omitzero"`
	// Volume is set if the disk is one. ID is then that of its attachment.
	Volume Volume `json:"volume,omitzero"`
}

// IsAuxFile is true for swap and the config drive, which are made again for each copy instead of being moved.
func (d Disk) IsAuxFile() bool { return d.Name == SwapDisk || d.Name == ConfigDrive }

// HasLayers reports whether a move has to send the disk.
func (d Disk) HasLayers() bool { return !d.IsAuxFile() && !d.IsRemote() }

// DiskID is the id of a disk that a flavor or an adoption gave a server.
func DiskID(serverID, name string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte("urn:ferry:disk:"+serverID+"/"+name)).String()
}

// DeviceAddress is where the guest sees a disk or a port. It is empty until a hypervisor first defines the
// device. From then on it never changes, so that the guest's names for its devices survive every move.
type DeviceAddress struct {
	// Bus is libvirt's name for a disk's bus. For a port it is "", or UserNetworking.
	Bus string `json:"bus,omitempty"`
	// Target is libvirt's name for a disk, such as vda.
	Target string `json:"target,omitempty"`
	// Slot is the place on the bus, such as pci:0000:00:04.0 or drive:0:1:0:0.
	Slot string `json:"slot,omitempty"`
}

// UserNetworking is the bus of a port that is connected to nothing, on a host that has no bridges.
const UserNetworking = "user"

// flavorDisks lists the disks that follow from the machine's size, in the order in which a new guest gets
// them.
func (m Machine) flavorDisks() []Disk {
	disks := []Disk{{Name: RootDisk, Bytes: m.RootBytes}}
	if m.EphemeralBytes > 0 {
		disks = append(disks, Disk{Name: EphemeralDisk, Bytes: m.EphemeralBytes})
	}
	for n := 2; n < len(m.Hardware.Adopted); n++ {
		disks = append(disks, Disk{Name: DataDisk(n), Bytes: m.Hardware.Adopted[DataDisk(n)]})
	}
	if m.SwapBytes > 0 {
		disks = append(disks, Disk{Name: SwapDisk, Bytes: m.SwapBytes})
	}
	if m.Seed != nil {
		disks = append(disks, Disk{Name: ConfigDrive})
	}
	return disks
}

// OptionalDisks are those that one flavor gives and another may not.
var OptionalDisks = []string{EphemeralDisk, SwapDisk}

// Disks lists the machine's disks at its present size. The guest boots from the first.
//
// It starts from the stored disks, which keep their ids, their order and their addresses. The flavor then
// sets the sizes of its own disks, adds those that are new, and removes the optional ones that it does not
// give.
func (m Machine) Disks() []Disk {
	var disks []Disk
	wanted := m.flavorDisks()
	for _, disk := range m.Hardware.Disks {
		at := slices.IndexFunc(wanted, func(d Disk) bool { return d.Name == disk.Name })
		if at >= 0 {
			if !disk.IsVolume() {
				disk.Bytes = wanted[at].Bytes
			}
			wanted = slices.Delete(wanted, at, at+1)
		} else if slices.Contains(OptionalDisks, disk.Name) {
			continue
		}
		disks = append(disks, disk)
	}
	return append(disks, wanted...)
}

// HasAttachedDisks reports whether the machine has a disk besides those that flavorDisks lists.
func (m Machine) HasAttachedDisks() bool { return len(m.Disks()) > len(m.flavorDisks()) }

// Sizes maps the name of each disk that has layers to its size.
func (m Machine) Sizes() map[string]int64 {
	sizes := map[string]int64{}
	for _, disk := range m.Disks() {
		if disk.HasLayers() {
			sizes[disk.Name] = disk.Bytes
		}
	}
	return sizes
}
