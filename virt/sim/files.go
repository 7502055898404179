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

// Domains and layers are JSON files. A change is atomic even if its process is killed, but need not survive a
// power cut. Files are overwritten in place, because creating them would be most of a simulated move's cost.

// pageSize is the most that one write is sure to store atomically.
const pageSize = 4096

// openLocked opens and locks a file, so that no reader or writer sees half a change.
func openLocked(path string, access, lock int) (int, error) {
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
	file, err := openLocked(path, unix.O_RDONLY, unix.LOCK_SH)
	if err != nil {
		return value, err
	}
	defer func() { _ = unix.Close(file) }()
	var content []byte
	for len(content) == cap(content) {
		content = slices.Grow(content, pageSize/2)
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
	// The files are exchanged because ext4 would start to flush a file that is renamed over another.
	if unix.Renameat2(unix.AT_FDCWD, fresh, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE) == nil {
		return os.Remove(fresh)
	}
	return os.Rename(fresh, path)
}

// overwrite replaces a file's content with one write. It returns false if the file is missing or too large
// for that, or if the write fails.
func overwrite(path string, content []byte) bool {
	file, err := openLocked(path, unix.O_WRONLY, unix.LOCK_EX)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(file) }()
	var old unix.Stat_t
	if unix.Fstat(file, &old) != nil || max(int(old.Size), len(content)) > pageSize {
		return false
	}
	content = append(content, bytes.Repeat([]byte{' '}, max(int(old.Size)-len(content), 0))...)
	n, err := unix.Write(file, content)
	return err == nil && n == len(content)
}
