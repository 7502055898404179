// Package qcow2 reads an image's header, so that a file can be checked before any tool opens it. The layout
// is that of docs/interop/qcow2 in QEMU's source.
package qcow2

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
)

const (
	magic = "QFI\xfb"

	version2Length = 72
	version3Length = 104
	maxBackingName = 1023
	minClusterBits = 9
	maxClusterBits = 21
	maxSize        = 1 << 61 // the most that QEMU's tables can address

	featureDirty       = 1 << 0
	featureCorrupt     = 1 << 1
	featureDataFile    = 1 << 2
	featureCompression = 1 << 3
	featureExtendedL2  = 1 << 4
	knownFeatures      = featureDirty | featureCorrupt | featureDataFile | featureCompression | featureExtendedL2

	extensionEnd           = 0
	extensionBackingFormat = 0xe2792aca
	extensionBitmaps       = 0x23852875
	extensionDataFile      = 0x44415441
)

// Errors that Read returns for files that must not be used.
var (
	ErrNotQcow2 = errors.New("it does not start with a qcow2 header")
	ErrDataFile = errors.New("it refers to an outside data file")
)

// Header is what Ferry needs to know of a qcow2 file.
type Header struct {
	// Size is the size that the guest sees, in bytes.
	Size int64
	// Backing is the backing file's name as stored, or "". It is untrusted.
	Backing string
	// BackingFormat is the backing file's format according to the header, or "".
	BackingFormat string
}

// fixedHeader is the start of the file. In version 2, the header ends before Incompatible.
type fixedHeader struct {
	Magic         [4]byte
	Version       uint32
	BackingOffset uint64
	BackingLength uint32
	ClusterBits   uint32
	Size          uint64
	Encryption    uint32
	_             [24]byte
	Snapshots     uint32
	_             [8]byte
	Incompatible  uint64
	_             [8]byte
	Autoclear     uint64
	_             [4]byte
	Length        uint32
}

// HasMagic reports whether the file starts like a qcow2 image.
func HasMagic(file io.ReaderAt) bool {
	var start [len(magic)]byte
	_, err := file.ReadAt(start[:], 0)
	return err == nil && string(start[:]) == magic
}

// Read parses a header. It refuses a file that is damaged, encrypted, or keeps its data elsewhere.
func Read(file io.ReaderAt) (Header, error) {
	h, found, err := readFixed(file)
	if err != nil {
		return Header{}, err
	}
	backing, err := h.backingName(file)
	return Header{Size: int64(h.Size), Backing: backing, BackingFormat: found.backingFormat}, err
}

func readFixed(file io.ReaderAt) (h fixedHeader, found extensions, err error) {
	if !HasMagic(file) {
		return h, found, ErrNotQcow2
	}
	if err := readAt(file, 0, &h); err != nil {
		return h, found, errors.New("its qcow2 header is cut short")
	}
	if h.Version == 2 {
		h.Incompatible, h.Autoclear, h.Length = 0, 0, version2Length
	}
	err = h.check()
	if err == nil {
		found, err = h.readExtensions(file)
	}
	return h, found, err
}

// ReadFile is Read for the file at path. Its errors name the path.
func ReadFile(path string) (Header, error) {
	file, err := os.Open(path)
	if err != nil {
		return Header{}, err
	}
	defer func() { _ = file.Close() }()
	header, err := Read(file)
	if err != nil {
		return header, fmt.Errorf("%s cannot be used: %w", path, err)
	}
	return header, nil
}

// ReadStandalone is Read for a base image. It also refuses a file that has a backing file.
func ReadStandalone(file io.ReaderAt) (Header, error) {
	header, err := Read(file)
	if err == nil && header.Backing != "" {
		err = fmt.Errorf("it refers to an outside backing file, %q; flatten it with qemu-img convert", header.Backing)
	}
	return header, err
}

func (h *fixedHeader) check() error {
	switch {
	case h.Version != 2 && h.Version != 3:
		return fmt.Errorf("it has qcow2 version %d; only 2 and 3 exist", h.Version)
	case h.Incompatible&featureDataFile != 0:
		return ErrDataFile
	case h.Incompatible&featureCorrupt != 0:
		return errors.New("QEMU has marked it as corrupt")
	case h.Incompatible&^knownFeatures != 0:
		return fmt.Errorf("it uses unknown qcow2 features (%#x)", h.Incompatible&^knownFeatures)
	case h.Encryption != 0:
		return errors.New("it is encrypted")
	case h.ClusterBits < minClusterBits || h.ClusterBits > maxClusterBits, h.Size > maxSize,
		h.Version == 3 && h.Length < version3Length:
		return errors.New("its qcow2 header is damaged")
	}
	return nil
}

// extensions holds what Ferry needs from the header extensions. bitmapsAt is the file offset of the bitmaps
// extension's data, or 0.
type extensions struct {
	backingFormat string
	bitmapsAt     int64
}

// readExtensions refuses a file that names an external data file. Some QEMU versions open that file even when
// its feature bit is not set.
func (h *fixedHeader) readExtensions(file io.ReaderAt) (found extensions, err error) {
	end := uint64(1) << h.ClusterBits
	if h.BackingOffset != 0 {
		end = min(end, h.BackingOffset)
	}
	var entry [8]byte
	for at := uint64(h.Length); at < end; {
		if _, err := file.ReadAt(entry[:], int64(at)); err != nil {
			return found, errors.New("its qcow2 header is cut short")
		}
		switch binary.BigEndian.Uint32(entry[:4]) {
		case extensionEnd:
			return found, nil
		case extensionBackingFormat:
			const longestName = 16
			name := make([]byte, min(binary.BigEndian.Uint32(entry[4:]), longestName))
			n, _ := file.ReadAt(name, int64(at)+int64(len(entry)))
			found.backingFormat = string(name[:n])
		case extensionBitmaps:
			found.bitmapsAt = int64(at) + int64(len(entry))
		case extensionDataFile:
			return found, ErrDataFile
		}
		padded := (uint64(binary.BigEndian.Uint32(entry[4:])) + 7) &^ 7
		at += uint64(len(entry)) + padded
	}
	return found, nil
}

func (h *fixedHeader) backingName(file io.ReaderAt) (string, error) {
	if h.BackingOffset == 0 {
		return "", nil
	}
	if h.BackingLength > maxBackingName || h.BackingOffset > 1<<h.ClusterBits {
		return "", errors.New("its backing file's name is damaged")
	}
	name := make([]byte, h.BackingLength)
	if _, err := file.ReadAt(name, int64(h.BackingOffset)); err != nil {
		return "", errors.New("its backing file's name is cut short")
	}
	return string(name), nil
}
