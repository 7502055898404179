package db

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/fault"
)

// reserveBytes is twice the size that SQLite's write-ahead log reaches before a checkpoint.
const reserveBytes = 8 << 20

// reserve is the path of a file that sets disk space aside next to a SQLite database. The file is deleted
// when the disk fills, so that users can still log in and delete things to make room. The path is "" for a
// database server.
type reserve string

// fill creates the file if it is missing. If that would leave the disk nearly full, it reports full instead.
// A file system that cannot preallocate space gets no reserve.
func (r reserve) fill() (full bool) {
	info, err := os.Stat(string(r))
	if r == "" || err == nil && info.Size() == reserveBytes {
		return false
	}
	var disk unix.Statfs_t
	if unix.Statfs(filepath.Dir(string(r)), &disk) == nil && disk.Bavail*uint64(disk.Bsize) < 2*reserveBytes {
		return true
	}
	file, err := os.OpenFile(string(r), os.O_CREATE|os.O_WRONLY, 0o600)
	if err == nil {
		_ = errors.Join(chownToDirectoryOwner(file), unix.Fallocate(int(file.Fd()), 0, 0, reserveBytes), file.Close())
	}
	return false
}

// RequireFreeSpace returns an error while a SQLite database's disk is too full to restore the reserve. Call it
// before a change that can wait.
func (d *DB) RequireFreeSpace() error {
	if d.reserve.fill() {
		return fault.New(
			fault.NoSpace,
			"The database's disk is full, so nothing was changed. Until there is free space, only logins, reads and deletions work.",
		)
	}
	return nil
}
