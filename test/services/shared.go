package services

import (
	"os"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// shared holds what the tests of a package have in common under RunSharing.
var shared struct {
	sync.Mutex
	enabled  bool
	mariaDB  *MariaDB
	cleanups []func()
}

// RunSharing runs a package's tests, and returns their exit code. All their calls of Engines share one MariaDB.
// Their temporary files are in memory if there is room, so it does not suit tests of real disks.
func RunSharing(m *testing.M) int {
	const memory, room = "/dev/shm", 4 << 30
	var fs unix.Statfs_t
	if os.Getenv("TMPDIR") == "" && unix.Statfs(memory, &fs) == nil &&
		fs.Flags&(unix.ST_NOEXEC|unix.ST_RDONLY) == 0 && fs.Bavail*uint64(fs.Bsize) >= room {
		_ = os.Setenv("TMPDIR", memory)
	}
	shared.enabled = true
	defer func() {
		for _, cleanup := range slices.Backward(shared.cleanups) {
			cleanup()
		}
	}()
	return m.Run()
}

// anyMariaDB returns a server for a test that only makes databases in it.
func anyMariaDB(t testing.TB) *MariaDB {
	if !shared.enabled {
		return StartMariaDB(t)
	}
	shared.Lock()
	defer shared.Unlock()
	if shared.mariaDB == nil {
		shared.mariaDB = StartMariaDB(outliving{t}, "--max-connections=2000")
	}
	return shared.mariaDB
}

// outliving is a test whose cleanups wait for the end of RunSharing.
type outliving struct{ testing.TB }

func (outliving) Cleanup(cleanup func()) { shared.cleanups = append(shared.cleanups, cleanup) }
