// Package space reserves disk space for files that are still to be written. A reservation is a small
// file beside its target, so it outlives an agent, and hosts that share a directory see each other's.
// Not for import by other programs.
package space

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/durable"
)

// Suffix is added to a target's name to name its reservation file, which holds the size that the target may
// reach.
const Suffix = ".reserved"

const (
	// spareBytes is left free for the journal, the consoles and the guests' next writes.
	spareBytes = 16 << 20
	// A need under smallBytes is checked but not recorded, since spareBytes covers it.
	smallBytes = 1 << 20
)

// Measure returns the free and the whole size of the filesystem that holds path.
func Measure(path string) (free, total int64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, 0, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(stat.Bavail) * stat.Bsize, int64(stat.Blocks) * stat.Bsize, nil
}

// IsFull reports whether the filesystem that holds path has less than spareBytes free.
func IsFull(path string) bool {
	free, _, err := Measure(path)
	return err == nil && free < spareBytes
}

// IsLocal reports whether path is on a kind of filesystem that only one machine mounts.
func IsLocal(path string) bool {
	const zfs = 0x2fc12fc1
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return false
	}
	switch stat.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC,
		zfs, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return true
	}
	return false
}

// Shortage is the error for a need that does not fit.
type Shortage struct {
	Dir                  string
	Need, Free, Reserved int64
}

func (s *Shortage) Error() string {
	text := fmt.Sprintf("needs %s of free disk space, has %s in %s",
		humanize.IBytes(uint64(s.Need)), humanize.IBytes(uint64(s.Free)), s.Dir)
	if s.Reserved > 0 {
		text += fmt.Sprintf(", of which %s is reserved for other copies and merges", humanize.IBytes(uint64(s.Reserved)))
	}
	return text
}

// Reservations are those for the files and directories that lie directly in Dirs.
type Reservations struct {
	Dirs []string
	mu   sync.Mutex
}

// Reserve holds room for target, a file or a directory that need not exist yet, to grow by so many bytes.
// It never lowers an earlier reservation. It fails with a *Shortage if the room is not there.
func (r *Reservations) Reserve(target string, bytes int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier, final := reservedSize(target), Used(target)+bytes
	if earlier > 0 && final <= earlier {
		return nil
	}
	if bytes < smallBytes {
		return r.check(filepath.Dir(target), target, bytes)
	}
	// The reservation is written before the check, so that if two hosts reserve at once, at least one sees the
	// other's.
	err := write(target, final)
	if shortage := r.check(filepath.Dir(target), target, bytes); shortage != nil {
		err = shortage
	}
	if err != nil && earlier > 0 {
		_ = write(target, earlier)
	} else if err != nil {
		_ = Release(target)
	}
	return err
}

// Check tests for room as Reserve does, but writes no reservation. It is for a directory in which Ferry may
// not put files of its own.
func (r *Reservations) Check(dir string, bytes int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.check(dir, "", bytes)
}

// check measures the reservations before the free space, so that bytes written meanwhile count twice rather
// than not at all.
func (r *Reservations) check(dir, own string, bytes int64) error {
	var reserved int64
	for _, other := range r.Dirs {
		if device(other) == device(dir) {
			reserved += outstanding(other, own)
		}
	}
	free, _, err := Measure(dir)
	if err == nil && bytes+spareBytes > free-reserved {
		return &Shortage{Dir: dir, Need: bytes + spareBytes, Free: free, Reserved: reserved}
	}
	return err
}

// Release ends a target's reservation, if it has one.
func Release(target string) error { return durable.Remove(target + Suffix) }

// outstanding is what the targets in dir, other than own, have reserved and not yet written.
func outstanding(dir, own string) (bytes int64) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		target, ok := strings.CutSuffix(filepath.Join(dir, entry.Name()), Suffix)
		if ok && target != own {
			bytes += max(reservedSize(target)-Used(target), 0)
		}
	}
	return bytes
}

func write(target string, size int64) error {
	return os.WriteFile(target+Suffix, strconv.AppendInt(nil, size, 10), 0o644)
}

// reservedSize is 0 for a target with no reservation.
func reservedSize(target string) int64 {
	text, _ := os.ReadFile(target + Suffix)
	size, _ := strconv.ParseInt(string(text), 10, 64)
	return size
}

// Used is the space that a file, or the files in a directory, take. It is 0 for one that does not exist.
func Used(path string) (bytes int64) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	} else if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return min(stat.Blocks*512, stat.Size)
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			bytes += Used(filepath.Join(path, entry.Name()))
		}
	}
	return bytes
}

func device(path string) uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return stat.Dev
}
