package wire

import (
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
)

// VolumeRef says where the data of a volume, or of a snapshot of one, lies outside any server. A local one is a copy
// in its host's journal under its own id, with one file. No name is ever used twice, so a late task finds nothing.
type VolumeRef struct {
	ID      string        `json:"id"`
	Backend cloud.Backend `json:"backend"`
	// Copy names the copy of a local one.
	Copy string `json:"copy,omitempty"`
	// Image is the name in Ceph: POOL/IMAGE, or POOL/IMAGE@SNAPSHOT.
	Image string `json:"image,omitempty"`
}

// The tasks whose subject is a volume or a snapshot of one. Those on Ceph may go to any host that offers it.
const (
	// CreateVolume makes a volume, which is whole when the task has succeeded.
	CreateVolume TaskKind[CreateVolumeArgs, None] = operation.StepCreateVolume
	// SnapshotVolume keeps the data of Source as the snapshot Volume. A local source must lie outside any server.
	SnapshotVolume TaskKind[CreateVolumeArgs, None] = operation.StepSnapshotVolume
	// DeleteVolume deletes a volume or a snapshot, whether it is whole, half made, arriving or gone already.
	DeleteVolume TaskKind[VolumeRef, None] = operation.StepDeleteVolume
	// GrowVolume grows a volume that no guest has.
	GrowVolume TaskKind[SizedVolume, None] = operation.StepGrowVolume
	// UploadVolume makes an image of a volume. A local one must lie outside any server; UploadImage does the rest.
	UploadVolume TaskKind[UploadVolumeArgs, UploadImageResult] = operation.StepUploadVolume
	// ExpectVolume readies a host for a local volume or snapshot, which SendVolume sends from another. AcceptVolume
	// fails unless all of it has arrived.
	ExpectVolume TaskKind[SizedVolume, Peer]          = operation.StepExpectVolume
	SendVolume   TaskKind[SendVolumeArgs, SendResult] = operation.StepSendVolume
	AcceptVolume TaskKind[VolumeRef, None]            = operation.StepAcceptVolume
)

// The tasks whose subject is the server that has a volume, or is to have it. None of them deletes a volume's data.
const (
	// AttachVolume adds a disk to a copy, and plugs it into the guest if that runs. It returns the pinned hardware.
	// A local volume's file is linked into the server's directory, and From stays until DropVolume. Its undo is
	// ForgetVolume. It also undoes ReleaseVolume, and then needs no From.
	AttachVolume TaskKind[AttachVolumeArgs, vm.Hardware] = operation.StepAttachVolume
	// ReleaseVolume unplugs a disk, and gives a local volume the copy To outside the server. The server's copy keeps
	// the disk. It fails with fault.Conflict if the guest will not let go.
	ReleaseVolume TaskKind[ReleaseVolumeArgs, None] = operation.StepReleaseVolume
	// ForgetVolume unplugs a disk if need be, and takes it out of a copy and of its snapshots.
	ForgetVolume TaskKind[DiskRef, ForgetVolumeResult] = operation.StepForgetVolume
	// GrowAttachedVolume grows a volume of either type, and tells the guest if that runs.
	GrowAttachedVolume TaskKind[GrowAttachedArgs, None] = operation.StepGrowAttachedVolume
	// CopyAttachedVolume copies a local volume as it is at one instant, to make a clone or a snapshot. It may run
	// in the lane of disks. Its undo is DeleteVolume.
	CopyAttachedVolume TaskKind[CopyAttachedArgs, None] = operation.StepCopyAttachedVolume
)

// DropVolume asks an agent to delete a local volume's copy that the database no longer names. It is no task, since
// it needs no order among the volume's tasks, and so does not hold the volume.
const DropVolume Method[VolumeRef, None] = "drop_volume"

// SizedVolume is a volume and the size that it is to have.
type SizedVolume struct {
	Volume VolumeRef `json:"volume"`
	Bytes  int64     `json:"bytes"`
}

// CreateVolumeArgs describes a new volume, which is empty unless it has a Base or a Source.
type CreateVolumeArgs struct {
	SizedVolume
	// Base is the image to fill it with, which Download fetches.
	Base     cloud.Base `json:"base,omitzero"`
	Download *Download  `json:"download,omitempty"`
	// Source is a volume or a snapshot of either type. A local one must be on the same host, outside any server.
	Source VolumeRef `json:"source,omitzero"`
}

// UploadVolumeArgs names a volume, and the image that is to hold it.
type UploadVolumeArgs struct {
	Volume  VolumeRef        `json:"volume"`
	ImageID string           `json:"image_id"`
	Grant   string           `json:"grant"`
	Format  cloud.DiskFormat `json:"format"`
}

// SendVolumeArgs names what to send, and where.
type SendVolumeArgs struct {
	Volume VolumeRef `json:"volume"`
	Peer   Peer      `json:"peer"`
}

// DiskRef names one disk of a server's copy.
type DiskRef struct {
	CopyRef
	Disk string `json:"disk"`
}

// AttachVolumeArgs describes the disk, with its bus and target. From is set for a local volume.
type AttachVolumeArgs struct {
	CopyRef
	Disk vm.Disk   `json:"disk"`
	From VolumeRef `json:"from,omitzero"`
}

// ReleaseVolumeArgs names a disk. To is set for a local volume.
type ReleaseVolumeArgs struct {
	DiskRef
	To VolumeRef `json:"to,omitzero"`
	// Image is set for a volume in Ceph. The task fails if the server's copy has the volume's data elsewhere.
	Image string `json:"image,omitempty"`
	// Final is for a server that is being deleted or offloaded. The guest's power is cut instead of the unplug, and
	// the copy is sealed. The disk may then be the root disk.
	Final bool `json:"final,omitempty"`
}

// ForgetVolumeResult has what the server's snapshots take without the volume.
type ForgetVolumeResult struct {
	Snapshots SnapshotUsage `json:"snapshots"`
}

// GrowAttachedArgs names a disk and its new size.
type GrowAttachedArgs struct {
	DiskRef
	Bytes int64 `json:"bytes"`
}

// CopyAttachedArgs names a disk, and the new volume or snapshot of either type that is to hold its data.
type CopyAttachedArgs struct {
	DiskRef
	To SizedVolume `json:"to"`
}
