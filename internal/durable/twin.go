package durable

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// slotUnit keeps each slot in disk blocks of its own.
const slotUnit = 4096

// DoubleBufferedFile is a double-buffered file for one JSON value that changes often. It has two slots of equal size, each
// a line of JSON, and a write never touches the slot that was flushed last. A write therefore takes one
// flush, where replacing a file takes several, and a torn write damages only a slot that nothing has relied
// on.
type DoubleBufferedFile struct {
	Path string

	slotSize, serial int64
	// safe is the slot that is known to be on disk.
	safe int64
}

type slot struct {
	Serial int64           `json:"serial"`
	CRC    uint32          `json:"crc"`
	Value  json.RawMessage `json:"value"`
}

func (s slot) checksum() uint32 { return crc32.ChecksumIEEE(s.Value) ^ uint32(s.Serial) }

// Read returns the latest value, and flushes it, since the last process may have died before it could.
func (t *DoubleBufferedFile) Read() (value json.RawMessage, err error) {
	content, err := os.ReadFile(t.Path)
	if err != nil {
		return nil, err
	}
	t.slotSize = int64(len(content)) / 2
	for n := range int64(2) {
		var s slot
		if json.Unmarshal(content[n*t.slotSize:][:t.slotSize], &s) == nil && s.CRC == s.checksum() && s.Serial > t.serial {
			value, t.serial, t.safe = s.Value, s.Serial, n
		}
	}
	if value == nil || t.slotSize%slotUnit != 0 {
		return nil, fmt.Errorf("%s is damaged", t.Path)
	}
	return value, Sync(t.Path)
}

// Write stores a value, which must come from json.Marshal. If flush is false, a power cut may bring back the
// last value that was flushed.
func (t *DoubleBufferedFile) Write(value json.RawMessage, flush bool) error {
	t.serial++
	line := fmt.Appendf(nil, `{"serial":%d,"crc":%d,"value":%s}`,
		t.serial, slot{Serial: t.serial, Value: value}.checksum(), value)
	if size := int64(len(line)); size >= t.slotSize {
		size = (size + size/2 + slotUnit) / slotUnit * slotUnit
		t.slotSize = 0 // If WriteFile fails, the next write replaces the file again.
		err := WriteFile(t.Path, append(padded(line, size), padded(nil, size)...), 0o600)
		if err == nil {
			t.slotSize, t.safe = size, 0
		}
		return err
	}
	file, err := unix.Open(t.Path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer func() { _ = unix.Close(file) }()
		var n int
		n, err = unix.Pwrite(file, padded(line, t.slotSize), (1-t.safe)*t.slotSize)
		if err == nil && int64(n) < t.slotSize {
			err = io.ErrShortWrite
		}
	}
	if err == nil && flush {
		err = unix.Fdatasync(file)
		if err == nil {
			t.safe = 1 - t.safe
		}
	}
	if err != nil {
		t.slotSize = 0 // The next write replaces the whole file.
		return &fs.PathError{Op: "write", Path: t.Path, Err: err}
	}
	return nil
}

func padded(line []byte, size int64) []byte {
	filled := bytes.Repeat([]byte{' '}, int(size))
	copy(filled, line)
	filled[size-1] = '\n'
	return filled
}
