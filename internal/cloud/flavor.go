package cloud

// Flavor is a server size. A server keeps its own copy, which outlives the catalogue's.
type Flavor struct {
	// Key is never reused, unlike ID. Nova's migration records call it the instance type id.
	Key          int64             `json:"key"`
	ID           string            `json:"id"`
	Name         string            `json:"name"`
	VCPUs        int64             `json:"vcpus"`
	RAMMiB       int64             `json:"ram_mib"`
	RootGiB      int64             `json:"root_gib"`
	EphemeralGiB int64             `json:"ephemeral_gib"`
	SwapMiB      int64             `json:"swap_mib"`
	ExtraSpecs   map[string]string `json:"extra_specs,omitempty"`
	// Extras was computed from the extra specs and the server's image when the server got this flavor.
	Extras Extras `json:"extras,omitzero"`
	// SnapshotGiB is the room that the server's snapshots take beside its disks. It is kept here because claims and
	// quotas follow from a server's flavor, on whichever hosts it has a copy.
	SnapshotGiB int64 `json:"snapshot_gib,omitempty"`
	// VolumeGiB is the size of the server's local volumes, and RootOnVolume means that it boots from a volume of any
	// type. They are kept here for the same reason.
	VolumeGiB    int64 `json:"volume_gib,omitempty"`
	RootOnVolume bool  `json:"root_on_volume,omitempty"`
}

// RootBytes is the root disk's size. A flavor with no root size takes the image's. It is 0 for a server
// that boots from a volume.
func (f Flavor) RootBytes(base Base) int64 {
	if f.RootOnVolume {
		return 0
	} else if f.RootGiB == 0 {
		return base.VirtualSize
	}
	return f.RootGiB * GiB
}

// LocalRootGiB is RootGiB, or 0 for a server that boots from a volume.
func (f Flavor) LocalRootGiB() int64 { return WholeGiB(f.RootBytes(Base{})) }

// Needs is what a server of this flavor claims on its host.
func (f Flavor) Needs(base Base) Resources {
	disks := f.RootBytes(base) + f.EphemeralGiB*GiB + f.SwapMiB*MiB
	return Resources{VCPUs: f.VCPUs, RAMMiB: f.RAMMiB, DiskGiB: WholeGiB(disks) + f.SnapshotGiB + f.VolumeGiB}
}

// InPlaceOf returns the flavor for a server that has had another, with what the server holds besides its flavor.
func (f Flavor) InPlaceOf(old Flavor) Flavor {
	f.SnapshotGiB, f.VolumeGiB, f.RootOnVolume = old.SnapshotGiB, old.VolumeGiB, old.RootOnVolume
	return f
}
