package qcow2

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

const (
	// maxL1Entries is QEMU's limit on the L1 table. With the cluster size, it sets the largest size of a disk.
	maxL1Entries = 4 << 20
)

// CheckGrowth fails if QEMU would refuse to grow a file to this size, and says what to do about it.
func CheckGrowth(path string, size int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	h, found, err := readFixed(file)
	if err != nil || uint64(size) <= h.Size {
		return err
	}
	entryBytes := uint64(8)
	if h.Incompatible&featureExtendedL2 != 0 {
		entryBytes = 16
	}
	perL1Entry := uint64(1) << (2 * h.ClusterBits) / entryBytes
	switch {
	case h.Version == 2 && h.Snapshots > 0:
		return errors.New(
			"it is of qcow2 version 2 and has internal snapshots; stop the guest, and run `qemu-img amend -o compat=1.1` on the file",
		)
	case (uint64(size)-1)/perL1Entry >= maxL1Entries:
		return fmt.Errorf(
			"with clusters of %d bytes it holds at most %d GiB; stop the guest, and rewrite the file with `qemu-img convert`",
			1<<h.ClusterBits,
			perL1Entry*maxL1Entries>>30,
		)
	case found.bitmapsAt == 0 || h.Autoclear&autoclearBitmaps == 0:
		return nil
	}
	return checkBitmaps(file, found.bitmapsAt)
}

// checkBitmaps refuses a file with somebody else's bitmap that is marked as in use. It cannot tell whether a crash
// left the mark or a running guest is using the bitmap. Ferry drops such a bitmap of its own before it grows a file.
func checkBitmaps(file io.ReaderAt, extension int64) error {
	bitmaps, err := readBitmaps(file, extension)
	for _, bitmap := range bitmaps {
		if bitmap.InUse && !strings.HasPrefix(bitmap.Name, OwnBitmap) {
			return fmt.Errorf(
				"its bitmap %q is inconsistent or in use; stop the guest, and remove it with `qemu-img bitmap --remove`",
				bitmap.Name,
			)
		}
	}
	return err
}

func readAt[T any](file io.ReaderAt, offset int64, into *T) error {
	return binary.Read(io.NewSectionReader(file, offset, int64(binary.Size(into))), binary.BigEndian, into)
}
