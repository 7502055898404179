package layers

import (
	"os"

	"golang.org/x/sys/unix"
)

// Locked reports whether a process has a lock on a file, as QEMU has on each of its disks.
func Locked(path string) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err = unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock)
	return err == nil && lock.Type != unix.F_UNLCK, err
}

// LockedLayer returns the name of a layer in the directory that is known to be locked, or "" if there is
// none.
func (d Dir) LockedLayer() string {
	entries, _ := os.ReadDir(d.Path)
	for _, entry := range entries {
		if _, _, isLayer := Parse(entry.Name()); !isLayer {
			continue
		}
		if locked, _ := Locked(d.Join(entry.Name())); locked {
			return entry.Name()
		}
	}
	return ""
}
