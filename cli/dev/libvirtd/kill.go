package libvirtd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const killTimeout = 30 * time.Second

// KillGuests sends SIGKILL to each process for which the daemon has written a pid file, and returns once they
// have all ended. The daemon must not be running, or it could start another.
func (d *Daemon) KillGuests() error {
	for deadline := time.Now().Add(killTimeout); ; time.Sleep(5 * time.Millisecond) {
		pids, err := d.guestPIDs()
		if err != nil || len(pids) == 0 {
			return err
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the processes %v have not ended within %s", pids, killTimeout)
		}
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended meanwhile.
		}
	}
}

func (d *Daemon) guestPIDs() (pids []int, err error) {
	run := filepath.Join(d.home, map[bool]string{true: "system-run", false: "run"}[d.system], "libvirt", "qemu")
	err = filepath.WalkDir(run, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.HasSuffix(path, ".pid") {
			var pid int
			if pid, err = lockHolder(path); pid > 0 {
				pids = append(pids, pid)
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return pids, err
}

// lockHolder returns the process that has locked a pid file, or 0. A process that libvirt starts holds that lock
// for as long as it lives, whereas the number in the file may be another process's by now.
func lockHolder(path string) (int, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock); err != nil || lock.Type == syscall.F_UNLCK {
		return 0, err
	}
	return int(lock.Pid), nil
}
