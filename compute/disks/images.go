package disks

import (
	"cmp"
	"context"

	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// MakeImage makes an image in the place of any that an earlier attempt has left, since that may be half made.
func MakeImage(ctx context.Context, pool virt.Pool, image string, create func() error) error {
	if err := create(); !fault.Is(err, fault.Conflict) {
		return err
	}
	if err := pool.Delete(ctx, image); err != nil {
		return err
	}
	return create()
}

// WriteImage makes an image that holds a disk's data, or only zeros if from is nil.
func WriteImage(
	ctx context.Context, pool virt.Pool, image string, size int64, from virt.DiskReader, progress *tasks.Progress,
) error {
	if from != nil && from.Size() > size {
		return fault.New(fault.Invalid, "the source holds %d bytes, which do not fit into %d", from.Size(), size)
	}
	err := MakeImage(ctx, pool, image, func() error { return pool.Create(ctx, image, size) })
	if err != nil || from == nil {
		return err
	}
	total, err := DataBytes(ctx, from)
	if err != nil {
		return err
	}
	progress.Total.Store(progress.Done.Load() + total)
	writer, err := pool.Write(ctx, image)
	if err != nil {
		return err
	}
	return cmp.Or(CopyData(ctx, writer, from, progress), writer.Close())
}
