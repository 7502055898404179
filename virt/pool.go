package virt

import (
	"context"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// Pool keeps disks that every host can open. An image is named POOL/IMAGE, and a snapshot POOL/IMAGE@SNAPSHOT. A
// name that Ferry could not have given is refused. A call fails with fault.NotFound if what it needs is missing, and
// with fault.Refused once the pool has been silent for ceph.timeout. Either may still have taken effect.
type Pool interface {
	// Name is that of the pool in which new images are made.
	Name() string
	// List names the images that Ferry has made in that pool.
	List(ctx context.Context) ([]string, error)
	// Warning returns what the cluster says of its health, or "" if it is healthy.
	Warning(ctx context.Context) (string, error)
	// Size is that of an image or a snapshot.
	Size(ctx context.Context, name string) (int64, error)

	// Create makes an image that reads as zeros. It fails with fault.Conflict if the name is taken.
	Create(ctx context.Context, image string, size int64) error
	// Clone makes an image that begins as a snapshot does, and outlives it. It fails as Create does.
	Clone(ctx context.Context, snapshot, image string) error
	// Snapshot does nothing if the snapshot exists.
	Snapshot(ctx context.Context, snapshot string) error
	// Grow does nothing if the image is as large already. No guest may have the image open.
	Grow(ctx context.Context, image string, size int64) error
	// Delete deletes a snapshot, or an image and its snapshots. It does nothing if that is gone already.
	Delete(ctx context.Context, name string) error
	// InUse reports whether an image has clones or is open.
	InUse(ctx context.Context, image string) (bool, error)

	// Read opens an image or a snapshot, and Write an image, until ctx ends.
	Read(ctx context.Context, name string) (DiskReader, error)
	Write(ctx context.Context, image string) (DiskWriter, error)

	// RecordClients stores the addresses of the clients that have an image open, since Ceph forgets one that has
	// been cut off for half a minute.
	RecordClients(ctx context.Context, image string) error
	// Blocklist shuts out the clients that have an image open, hold its lock, or were last recorded.
	Blocklist(ctx context.Context, image string) error
}

// RemoteDisks works on those disks of a guest that lie in the pool, or are on their way into it or out of it.
//
// The methods of a mirror name one disk of a definition, which has that disk in its new place.
type RemoteDisks interface {
	// GrowRemoteDisk grows a running guest's disk to its Bytes.
	GrowRemoteDisk(ctx context.Context, id string, disk vm.Disk) error
	// MirrorDisk copies a running guest's disk to its new place, which must exist. When it returns, that has all the
	// data, and each write goes to both places until the mirror ends.
	MirrorDisk(ctx context.Context, to Definition, name string, progress Progress) error
	// SwitchDisk ends a mirror, and leaves the guest on the new place. It fails unless the mirror is whole.
	SwitchDisk(ctx context.Context, to Definition, name string) error
	// EndMirror gives up any mirror of the disk, and says where that leaves the guest, running or not.
	EndMirror(ctx context.Context, to Definition, name string) (MirrorEnd, error)
}

// MirrorEnd is the outcome of a mirror.
type MirrorEnd struct {
	Switched bool
	// Unnoticed means that the hypervisor's daemon died during the switch, and names the old place for as long as the
	// guest runs.
	Unnoticed bool
}

// FileOf returns the file of the disk with a role, or the zero File if that has none.
func (d Definition) FileOf(role string) File {
	for _, disk := range d.Disks {
		if disk.Role == role {
			return disk.File
		}
	}
	return File{}
}
