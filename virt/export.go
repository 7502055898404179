package virt

import (
	"cmp"
	"context"
	"io"
	"iter"
	"strings"
)

// DiskReader reads a disk as its guest saw it at one instant, base image included. It is safe for concurrent use.
type DiskReader interface {
	io.ReaderAt
	Size() int64
	// Data yields, in order, the parts that may hold anything but zeros.
	Data(ctx context.Context) iter.Seq2[Extent, error]
	// Changed yields, in order, the parts that may have been written or discarded since the checkpoint that the
	// reader was opened with. It is nil if that is not known, as after a crash of the guest's QEMU.
	Changed(ctx context.Context) iter.Seq2[Extent, error]
	Close() error
}

// DiskWriter writes into a layer as its guest would. It is safe for concurrent use.
type DiskWriter interface {
	io.WriterAt
	// Zero makes a part read as zeros, whatever lies below the layer.
	Zero(part Extent) error
	// Close returns once all that was written is on disk.
	Close() error
}

// Tracking says which of a disk's checkpoints to keep. A checkpoint is a dirty bitmap in the disk's top layer. It
// marks at least every block that differs from the disk as it was when the checkpoint was made. Whatever gives a
// disk another top layer carries the checkpoints over whole, or not at all.
type Tracking struct {
	// Checkpoint is made anew, and Since is an earlier one. An export with neither changes no checkpoint.
	Checkpoint, Since string
}

// StandbyCheckpoint begins the names of a standby's checkpoints. All others are those of backups.
const StandbyCheckpoint = "standby."

// NoStandby drops all the checkpoints of standbys, and makes none.
var NoStandby = Tracking{Since: StandbyCheckpoint}

// ForStandby reports whether its checkpoints are a standby's.
func (t Tracking) ForStandby() bool {
	return strings.HasPrefix(cmp.Or(t.Checkpoint, t.Since), StandbyCheckpoint)
}

// Drops reports whether an existing checkpoint is to go. Backups and standbys leave each other's alone, and the
// zero Tracking drops all.
func (t Tracking) Drops(checkpoint string) bool {
	return checkpoint != t.Since &&
		(t == Tracking{} || strings.HasPrefix(checkpoint, StandbyCheckpoint) == t.ForStandby())
}

// Exporter reads a running guest's disks while it goes on writing to them.
type Exporter interface {
	// Freeze has the guest agent flush and freeze the filesystems. Even if it fails, they may be frozen.
	Freeze(ctx context.Context, id string) error
	Thaw(ctx context.Context, id string) error
	// BeginExport returns readers of the disks as they are now, which work until ctx ends. scratch maps each disk's
	// top layer to an empty layer of its size, which keeps what the guest overwrites meanwhile. The result has the same keys.
	BeginExport(
		ctx context.Context, id string, scratch map[string]string, tracking Tracking,
	) (map[string]DiskReader, error)
	// Unchanged reports whether all of these top layers have the checkpoint, and nothing is marked in it.
	Unchanged(ctx context.Context, id string, tops []string, checkpoint string) (bool, error)
	// EndExport ends the guest's export, if it has one.
	EndExport(ctx context.Context, id string) error
}
