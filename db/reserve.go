package db

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/fault"
)

// reserveBytes holds SQLite's log up to its checkpoint, twice over.
const reserveBytes = 8 << 20

// reserve is the path of a file beside an embedded database, whose space is given up when the disk fills.
// Logins and deletions then go on, and they are what makes room. It is "" for a database server.
type reserve string

// fill makes the file if it is missing, unless that would leave the disk full. A file system that cannot set space aside gets none.
func (r reserve) fill() (full bool) {
	if info, err := os.Stat(string(r)); r == "" || err == nil && info.Size() == reserveBytes {
		return false
	}
	var disk unix.Statfs_t
	if unix.Statfs(filepath.Dir(string(r)), &disk) == nil && disk.Bavail*uint64(disk.Bsize) < 2*reserveBytes {
		return true
	}
	if file, err := os.OpenFile(string(r), os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		_ = errors.Join(giveToOwnerOfDirectory(file), unix.Fallocate(int(file.Fd()), 0, 0, reserveBytes), file.Close())
	}
	return false
}

func (r reserve) release() bool { return r != "" && os.Remove(string(r)) == nil }

// RequireRoom refuses a change that can wait, while an embedded database lives on its reserve.
func (d *DB) RequireRoom() error {
	if d.reserve.fill() {
		return fault.New(
			fault.NoSpace,
			"The database's disk is full, so nothing was changed. Until there is free space, only logins, reads and deletions work.",
		)
	}
	return nil
}
