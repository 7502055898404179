package sim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/durable"
)

// Domains and layers are files of JSON. A change is whole even if its process is killed, but need not
// survive a power cut. Making a file would be most of a simulated move's cost, so they change in place.

// page is the most that one write is sure to put down whole.
const page = 4096

// locked returns a descriptor that keeps other readers and writers from seeing half a change.
func locked(path string, access, lock int) (int, error) {
	file, err := unix.Open(path, access|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	if err := unix.Flock(file, lock); err != nil {
		return 0, errors.Join(&fs.PathError{Op: "lock", Path: path, Err: err}, unix.Close(file))
	}
	return file, nil
}

func load[T any](path string) (value T, err error) {
	file, err := locked(path, unix.O_RDONLY, unix.LOCK_SH)
	if err != nil {
		return value, err
	}
	defer func() { _ = unix.Close(file) }()
	var content []byte
	for len(content) == cap(content) {
		content = slices.Grow(content, page/2)
		n, err := unix.Read(file, content[len(content):cap(content)])
		if err != nil {
			return value, &fs.PathError{Op: "read", Path: path, Err: err}
		}
		content = content[:len(content)+n]
	}
	if err := json.Unmarshal(content, &value); err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

func store[T any](path string, value T) error {
	content, err := json.Marshal(value)
	if err != nil || overwrite(path, content) {
		return err
	}
	fresh := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	if err := os.WriteFile(fresh, content, 0o600); err != nil {
		return errors.Join(err, durable.Remove(fresh))
	}
	// ext4 would start to flush a file that is renamed over another.
	if unix.Renameat2(unix.AT_FDCWD, fresh, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE) == nil {
		return os.Remove(fresh)
	}
	return os.Rename(fresh, path)
}

// overwrite reports whether the file was there, and small enough to be changed with one write.
func overwrite(path string, content []byte) bool {
	file, err := locked(path, unix.O_WRONLY, unix.LOCK_EX)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(file) }()
	var old unix.Stat_t
	if unix.Fstat(file, &old) != nil || max(int(old.Size), len(content)) > page {
		return false
	}
	content = append(content, bytes.Repeat([]byte{' '}, max(int(old.Size)-len(content), 0))...)
	n, err := unix.Write(file, content)
	return err == nil && n == len(content)
}
