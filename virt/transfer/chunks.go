package transfer

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// zeroBlock is the smallest run of zeros that is left out.
const zeroBlock = 4096

var zeros [zeroBlock]byte

// chunkWriter turns a file into chunks on one connection.
type chunkWriter struct {
	*upload
	conn       io.Writer
	socket     *bufio.Writer
	compressor compressor
}

func (w *chunkWriter) writeFrom(ctx context.Context, offset int64) error {
	size := w.hello.Size
	buffer := make([]byte, min(int64(w.chunk), size))
	for offset < size {
		offset = w.nextData(offset)
		window := buffer[:min(int64(len(buffer)), size-offset)]
		if _, err := w.file.ReadAt(window, offset); err != nil {
			return localError{err}
		}
		if err := w.writeWindow(ctx, offset, window); err != nil {
			return err
		}
		offset += int64(len(window))
		w.progress(offset)
	}
	return nil
}

// nextData skips a hole without reading it, where the filesystem can tell.
func (w *chunkWriter) nextData(offset int64) int64 {
	next, err := w.file.Seek(offset, unix.SEEK_DATA)
	switch {
	case errors.Is(err, unix.ENXIO):
		return w.hello.Size
	case err != nil:
		return offset
	}
	return min(next, w.hello.Size)
}

// writeWindow sends each run of non-zero data in window. If the window ends in zeros, an empty chunk tells
// the receiver how far they go.
func (w *chunkWriter) writeWindow(ctx context.Context, offset int64, window []byte) error {
	for done := false; !done; {
		start := skipBlocks(window, 0, true)
		end := skipBlocks(window, start, false)
		if err := w.writeChunk(ctx, offset+int64(start), window[start:end]); err != nil {
			return err
		}
		offset, window, done = offset+int64(end), window[end:], end == len(window)
	}
	return w.socket.Flush()
}

// skipBlocks returns the end of the run of blocks that starts at from. It skips zero blocks if zero is set,
// and non-zero blocks otherwise.
func skipBlocks(window []byte, from int, zero bool) int {
	for from < len(window) {
		block := window[from:min(from+zeroBlock, len(window))]
		if bytes.Equal(block, zeros[:len(block)]) != zero {
			break
		}
		from += len(block)
	}
	return from
}

func (w *chunkWriter) writeChunk(ctx context.Context, offset int64, data []byte) error {
	header := chunkHeader{Offset: offset, Length: uint32(len(data)), Checksum: checksum(offset, data)}
	if packed := w.compressor.compress(data); packed != nil {
		header.Packed, data = uint32(len(packed)), packed
	}
	began := time.Now()
	defer func() { w.compressor.sent(len(data), time.Since(began)) }()
	if err := w.limiter.WaitN(ctx, len(data)); err != nil {
		return err
	}
	if err := binary.Write(w.conn, binary.BigEndian, header); err != nil {
		return err
	}
	_, err := w.conn.Write(data)
	return err
}
