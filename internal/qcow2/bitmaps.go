package qcow2

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

const (
	maxBitmaps       = 65535
	autoclearBitmaps = 1 << 0
	bitmapInUse      = 1 << 0

	// OwnBitmap begins the name of each dirty bitmap that Ferry makes.
	OwnBitmap = "ferry-"
)

// Bitmap is a dirty bitmap. One that is InUse lacks some writes: QEMU has the file open, or has crashed.
type Bitmap struct {
	Name  string
	InUse bool
}

// OwnBitmaps lists Ferry's bitmaps in a file. possible is false for a file of version 2, which can have none.
func OwnBitmaps(path string) (bitmaps []Bitmap, possible bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, false, err
	}
	defer func() { _ = file.Close() }()
	h, found, err := readFixed(file)
	if err == nil && found.bitmapsAt != 0 && h.Autoclear&autoclearBitmaps != 0 {
		bitmaps, err = readBitmaps(file, found.bitmapsAt)
	}
	foreign := func(b Bitmap) bool { return !strings.HasPrefix(b.Name, OwnBitmap) }
	return slices.DeleteFunc(bitmaps, foreign), h.Version == 3, err
}

func readBitmaps(file io.ReaderAt, extension int64) (bitmaps []Bitmap, err error) {
	var directory struct {
		Count  uint32
		_      [12]byte
		Offset int64
	}
	err = readAt(file, extension, &directory)
	for n, at := uint32(0), directory.Offset; err == nil && n < min(directory.Count, maxBitmaps); n++ {
		var entry struct {
			_          [12]byte
			Flags      uint32
			_          [2]byte
			NameLength uint16
			ExtraBytes uint32
		}
		err = readAt(file, at, &entry)
		at += int64(binary.Size(entry)) + int64(entry.ExtraBytes)
		name := make([]byte, min(entry.NameLength, maxBackingName))
		if err == nil {
			_, err = file.ReadAt(name, at)
		}
		bitmaps = append(bitmaps, Bitmap{string(name), entry.Flags&bitmapInUse != 0})
		at = (at + int64(entry.NameLength) + 7) &^ 7
	}
	if err != nil {
		return nil, fmt.Errorf("its list of bitmaps is damaged: %w", err)
	}
	return bitmaps, nil
}
