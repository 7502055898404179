package cloud

// Backend is where a volume's data lies. The values are stored, and are also the names of the built-in volume types.
type Backend string

const (
	// LocalBackend keeps a volume in a file on a host.
	LocalBackend Backend = "local"
	// RBDBackend keeps a volume in Ceph.
	RBDBackend Backend = "rbd"
)

// VolumeStatus is Cinder's label on a volume or on a snapshot of one. An administrator can set it at will, so no
// decision about attaching or deleting rests on it alone.
type VolumeStatus string

// The statuses, with Cinder's names.
const (
	VolumeCreating       VolumeStatus = "creating"
	VolumeAvailable      VolumeStatus = "available"
	VolumeReserved       VolumeStatus = "reserved"
	VolumeAttaching      VolumeStatus = "attaching"
	VolumeInUse          VolumeStatus = "in-use"
	VolumeDetaching      VolumeStatus = "detaching"
	VolumeExtending      VolumeStatus = "extending"
	VolumeUploading      VolumeStatus = "uploading"
	VolumeRetyping       VolumeStatus = "retyping"
	VolumeMaintenance    VolumeStatus = "maintenance"
	VolumeDeleting       VolumeStatus = "deleting"
	VolumeError          VolumeStatus = "error"
	VolumeErrorDeleting  VolumeStatus = "error_deleting"
	VolumeErrorExtending VolumeStatus = "error_extending"
)

// MaxVolumeGiB is the size of the largest volume.
const MaxVolumeGiB = 64 << 10
