package virt

import (
	"context"
	"io"
	"iter"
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
