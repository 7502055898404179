package wire

import (
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

// RunDoctor compares the database with what every host has.
const RunDoctor Method[DoctorRequest, DoctorReport] = "examine"

// DoctorRequest says what to do about the differences.
type DoctorRequest struct {
	Caller cloud.Caller `json:"caller"`
	Repair bool         `json:"repair,omitempty"`
	// Discard names a server whose quarantined copies are to be deleted, or a volume whose data has no record.
	Discard string `json:"discard,omitempty"`
}

// DoctorReport is the result of a doctor run.
type DoctorReport struct {
	Hosts    int       `json:"hosts"`
	Servers  int       `json:"servers"`
	Findings []Finding `json:"findings"`
}

// Finding is a difference between the database and a host. If Problem is false, it is only for the operator's
// information.
type Finding struct {
	Kind     string `json:"kind"`
	Problem  bool   `json:"problem"`
	Host     string `json:"host,omitempty"`
	ServerID string `json:"server_id,omitempty"`
	// VolumeID names a volume or a snapshot of one.
	VolumeID string `json:"volume_id,omitempty"`
	Detail   string `json:"detail"`
	// Remedy says what a repair does if the finding is Repairable, and otherwise what an operator can do.
	Remedy     string `json:"remedy,omitempty"`
	Repairable bool   `json:"repairable,omitempty"`
	// Repairing means that this doctor run has made the repair or begun it.
	Repairing bool `json:"repairing,omitempty"`
	// RepairFailure is why the last repair of the server failed. It makes the finding a Problem.
	RepairFailure string `json:"repair_failure,omitempty"`
}

// GetInventory asks an agent for all that its host has.
const GetInventory Method[None, Inventory] = "take_stock"

// DescribeCopy asks an agent for the machine that its journal has for a copy.
const DescribeCopy Method[CopyQuery, vm.Machine] = "describe_copy"

// Inventory lists a host's journal, domains and disk files. Each is read independently of the others.
type Inventory struct {
	Copies  []InventoryCopy   `json:"copies"`
	Domains []InventoryDomain `json:"domains"`
	// Path is the directory that holds the instance directories. Entries lists everything in it.
	Path    string           `json:"path"`
	Entries []InventoryEntry `json:"entries"`
	// Findings are what the agent's checks of its host have found. They name no host.
	Findings []Finding `json:"findings,omitempty"`
}

// InventoryCopy is a copy in the journal.
type InventoryCopy struct {
	ServerID    string `json:"server_id"`
	Copy        string `json:"copy"`
	Dir         string `json:"dir"`
	Sealed      bool   `json:"sealed,omitempty"`
	Quarantined bool   `json:"quarantined,omitempty"`
	// Arriving means that the copy is not yet complete. Size is the size of its machine.
	Arriving bool    `json:"arriving,omitempty"`
	Size     vm.Size `json:"size"`
	// Live means that the copy is one end of a live migration.
	Live bool `json:"live,omitempty"`
	// Standby means that the copy is a standby. Its files change at any time, so none is listed or checked.
	Standby bool `json:"standby,omitempty"`
	// Volume means that the copy is a volume's own, or a snapshot's, whose id is then ServerID. Bytes is its size.
	Volume bool  `json:"volume,omitempty"`
	Bytes  int64 `json:"bytes,omitempty"`
	// Volumes lists the disks of a server's copy that are volumes. Unplugged names those that its domain lacks.
	Volumes   []vm.Disk `json:"volumes,omitempty"`
	Unplugged []string  `json:"unplugged,omitempty"`
	// NICs maps the MAC address of each NIC to its bridge, or to "" under OVN. It is nil from an older agent.
	NICs map[string]string `json:"nics,omitzero"`
	// Rescued means that the guest boots from a rescue image.
	Rescued bool `json:"rescued,omitempty"`
	// Uses lists the files that the copy needs. Layered means that a disk has layers besides its overlay.
	Uses    []string `json:"uses"`
	Layered bool     `json:"layered,omitempty"`
	// Snapshots is what the copy's snapshots take. SnapshotDamage says why one of them cannot be read.
	Snapshots      SnapshotUsage `json:"snapshots,omitzero"`
	SnapshotDamage string        `json:"snapshot_damage,omitempty"`
	// Damage says why it could not boot.
	Damage string `json:"damage,omitempty"`
}

// InventoryDomain is a guest of the hypervisor. Copy is "" if it is not Ferry's.
type InventoryDomain struct {
	ID      string `json:"id"`
	Copy    string `json:"copy,omitempty"`
	Running bool   `json:"running"`
	// Size is what a running guest has been given. An older agent leaves it out.
	Size vm.Compute `json:"size,omitzero"`
}

// InventoryEntry is a directory or a file directly under Inventory.Path.
type InventoryEntry struct {
	Name string `json:"name"`
	// Disks are the files in it that are named like Ferry's disk files. Foreign are the files that Ferry would
	// not create.
	Disks   []string `json:"disks,omitempty"`
	Foreign []string `json:"foreign,omitempty"`
}
