package transfer

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/durable"
)

// writeBackBatch is how much is written before the kernel is told to start flushing it, so that
// the disk works while the network does and the last flush is short.
const writeBackBatch = 8 << 20

// partial is a file that is arriving. A mark file beside it records how much is safely on disk.
type partial struct {
	file *os.File
	size int64
	// offset is the end of the last good chunk. flushing is the offset up to which the kernel has been told to
	// start writing back.
	offset   atomic.Int64
	flushing int64
	// syncErr is kept, since Linux reports a failed flush only once.
	syncErr error
}

// mark is the content of a mark file. The data before Offset is on disk.
type mark struct {
	Size   int64 `json:"size"`
	Offset int64 `json:"offset"`
}

func markPath(path string) string { return path + ".mark" }

// RemovePartial deletes what a transfer to path has left.
func RemovePartial(path string) error {
	return errors.Join(durable.Remove(markPath(path)), durable.Remove(path))
}

// openPartial resumes at the mark, if there is one for a file of this size.
func openPartial(path string, size int64) (*partial, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	p := &partial{file: file, size: size}
	info, err := file.Stat()
	if err != nil {
		p.close()
		return nil, err
	}
	m, err := durable.ReadJSON[mark](markPath(path))
	if err == nil && m.Size == size && m.Offset <= info.Size() {
		p.flushing = m.Offset
		p.offset.Store(m.Offset)
	}
	// Zeros are not sent, so whatever lies past the mark has to go.
	if err := errors.Join(file.Truncate(p.flushing), file.Truncate(size)); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *partial) write(offset int64, data []byte) error {
	if _, err := p.file.WriteAt(data, offset); err != nil {
		return err
	}
	end := offset + int64(len(data))
	p.offset.Store(end)
	if end-p.flushing >= writeBackBatch {
		// These calls are only hints, and finish does the flush that counts. Data that has reached the disk is
		// dropped from the page cache, so that a transfer takes a few MiB of the host's memory and not a disk's
		// worth.
		_ = unix.SyncFileRange(int(p.file.Fd()), p.flushing, end-p.flushing, unix.SYNC_FILE_RANGE_WRITE)
		_ = unix.Fadvise(int(p.file.Fd()), 0, p.flushing, unix.FADV_DONTNEED)
		p.flushing = end
	}
	return nil
}

// mark flushes the file and records the progress so far. A failure to write the mark is ignored, since it
// only makes the sender repeat more data.
func (p *partial) mark() {
	offset := p.offset.Load()
	if p.syncErr == nil {
		p.syncErr = p.file.Sync()
	}
	if p.syncErr == nil {
		_ = durable.WriteJSON(markPath(p.file.Name()), mark{Size: p.size, Offset: offset})
	}
}

func (p *partial) finish() error {
	return errors.Join(p.syncErr, p.file.Sync(), durable.Remove(markPath(p.file.Name())))
}

func (p *partial) close() { _ = p.file.Close() }
