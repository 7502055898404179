package disks

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/virt"
)

// copyChunk is how much of a disk is read at once. Each copyCluster of zeros in it is left out.
const (
	copyChunk   = 2 << 20
	copyCluster = 64 << 10
)

// DataBytes adds up the parts of a disk that may hold anything but zeros.
func DataBytes(ctx context.Context, disk virt.DiskReader) (total int64, _ error) {
	for part, err := range disk.Data(ctx) {
		if err != nil {
			return 0, err
		}
		total += part.Length
	}
	return total, nil
}

// WriteLayer makes a layer with no backing that holds a disk's data.
func (s *Store) WriteLayer(
	ctx context.Context, file virt.File, size int64, from virt.DiskReader, progress *tasks.Progress,
) error {
	if err := s.Tool.CreateLayer(ctx, file.Path, virt.File{}, size); err != nil {
		return err
	}
	writer, err := s.Tool.WriteDisk(ctx, file)
	if err != nil {
		return err
	}
	return cmp.Or(CopyData(ctx, writer, from, progress), writer.Close())
}

// CopyData copies a disk into one that reads as zeros. It adds what it has read to the progress.
func CopyData(ctx context.Context, to io.WriterAt, from virt.DiskReader, progress *tasks.Progress) error {
	buffer := make([]byte, copyChunk)
	for part, err := range from.Data(ctx) {
		for at, end := part.Offset, part.Offset+part.Length; at < end && err == nil; at += copyChunk {
			chunk := buffer[:min(copyChunk, end-at)]
			err = cmp.Or(ctx.Err(), copyNonZero(to, from, chunk, at))
			progress.Done.Add(int64(len(chunk)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var zeroCluster [copyCluster]byte

// copyNonZero copies one chunk through the buffer, with one write for each run of clusters that are not zeros.
func copyNonZero(to io.WriterAt, from io.ReaderAt, buffer []byte, offset int64) error {
	if n, err := from.ReadAt(buffer, offset); n < len(buffer) {
		return err
	}
	for start, end := 0, 0; start < len(buffer); start = end + copyCluster {
		for end = start; end < len(buffer); end = min(end+copyCluster, len(buffer)) {
			cluster := buffer[end:min(end+copyCluster, len(buffer))]
			if bytes.Equal(cluster, zeroCluster[:len(cluster)]) {
				break
			}
		}
		if end > start {
			if _, err := to.WriteAt(buffer[start:end], offset+int64(start)); err != nil {
				return err
			}
		}
	}
	return nil
}
