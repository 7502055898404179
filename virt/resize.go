package virt

import (
	"context"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// MemoryBlockMiB is the unit in which a running guest's memory grows and shrinks.
const MemoryBlockMiB = 2

// Resizer changes the size of a running guest. It leaves the guest's definition alone.
type Resizer interface {
	// ReadSize says what the guest has now, and what it could have.
	ReadSize(ctx context.Context, id string) (LiveSize, error)
	// RequestMemory asks the guest to take or give back memory until it has this much, and does not wait.
	RequestMemory(ctx context.Context, id string, ramMiB int64) error
	// RequestVCPUs adds vCPUs at once. A vCPU that the guest is slow to give back may go after the call has
	// returned, and to ask for it again does no harm.
	RequestVCPUs(ctx context.Context, id string, vcpus int64) error
	// HasMemoryDriver is false only if the guest is known to have no driver for added memory.
	HasMemoryDriver(ctx context.Context, id string) (bool, error)
	// BringOnline has the guest agent put all the guest's vCPUs and memory to use. It returns how many vCPUs the
	// guest then uses.
	BringOnline(ctx context.Context, id string) (vcpus int64, err error)
	// GrowDisk grows the disk whose top layer is at path.
	GrowDisk(ctx context.Context, id, path string, size int64) error
	// GrowFilesystem has the guest agent grow the last partition of the root disk, and its filesystem.
	GrowFilesystem(ctx context.Context, id string) error
	// BytesWritten counts what the guest has written to its disks since it started on this host.
	BytesWritten(ctx context.Context, id string) (int64, error)
}

// LiveSize is the size of a running guest.
type LiveSize struct {
	// Has is what is plugged in. Least and Most bound what could be.
	Has, Least, Most vm.Compute
	// Agent means that the guest agent is connected.
	Agent bool
}
