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

// Twin is a file that holds one JSON value, which changes often. It has two slots of one size, each a
// line of JSON, and a change overwrites the older. That takes one flush, where replacing a file takes
// several, and a write that is torn spoils only a slot that nothing has relied on.
type Twin struct {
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
func (t *Twin) Read() (value json.RawMessage, err error) {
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

// Write stores what json.Marshal has returned. Without flush, a power cut may bring back the last value that had one.
func (t *Twin) Write(value json.RawMessage, flush bool) error {
	t.serial++
	line := fmt.Appendf(nil, `{"serial":%d,"crc":%d,"value":%s}`,
		t.serial, slot{Serial: t.serial, Value: value}.checksum(), value)
	if size := int64(len(line)); size >= t.slotSize {
		size = (size + size/2 + slotUnit) / slotUnit * slotUnit
		t.slotSize = 0 // until the new file is surely there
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
		t.slotSize = 0 // the next write makes the file anew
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
