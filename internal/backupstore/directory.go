package backupstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// partSuffix ends the name of a file that is being written.
const partSuffix = ".part"

// directory is a backend whose objects are files. Agents write there as root, and the directory belongs to the
// conductors' user. So no path may lead out of it, and all that is made gets the directory's owner and group.
type directory string

func (d directory) in(work func(*os.Root) error) error {
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if err := work(root); err != nil {
		return fmt.Errorf("%s: %w", d, err)
	}
	return nil
}

// create makes no parents, so that a store below a mount point is not made while that is unmounted.
func (d directory) create(context.Context) error {
	if err := os.Mkdir(string(d), 0o770); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// share ignores errors, because only root may give a file away, and some file servers have no modes.
func share(root *os.Root, file *os.File, mode fs.FileMode) {
	if info, err := root.Stat("."); err == nil {
		owner := info.Sys().(*syscall.Stat_t)
		if file.Chown(int(owner.Uid), int(owner.Gid)) != nil {
			_ = file.Chown(-1, int(owner.Gid))
		}
	}
	_ = file.Chmod(mode)
}

func inFolder(root *os.Root, folder string, work func(*os.File) error) error {
	file, err := root.OpenFile(folder, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	return errors.Join(work(file), file.Close())
}

func makeFolder(root *os.Root, folder string) error {
	err := root.Mkdir(folder, 0o770)
	if errors.Is(err, fs.ErrNotExist) && folder != "." {
		if err = makeFolder(root, path.Dir(folder)); err == nil {
			err = root.Mkdir(folder, 0o770)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return inFolder(root, folder, func(made *os.File) error {
		share(root, made, 0o770)
		return inFolder(root, path.Dir(folder), (*os.File).Sync)
	})
}

// createFile tries more than once, because remove deletes a folder that is empty.
func createFile(root *os.Root, name string) (file *os.File, err error) {
	for range 4 {
		file, err = root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o660)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
		if err := makeFolder(root, path.Dir(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return file, err
}

func (d directory) put(ctx context.Context, key string, data []byte) error {
	return d.in(func(root *os.Root) error {
		part := key + "." + nonce() + partSuffix
		file, err := createFile(root, part)
		if err != nil {
			return err
		}
		share(root, file, 0o660)
		if len(data) > 0 {
			if err = transfer(file, data, file.WriteAt); err == nil && !strings.HasSuffix(key, packSuffix) {
				err = file.Sync()
			}
		}
		// A write that was given up must not take effect later.
		if err = cmp.Or(err, file.Close(), ctx.Err()); err == nil {
			err = root.Rename(part, key)
		}
		if err != nil {
			_ = root.Remove(part)
		}
		return err
	})
}

// transfer reads or writes a file from its start. Where the file system allows it, a large file bypasses the page
// cache, which saves a copy and leaves the host's memory to its guests.
func transfer(file *os.File, data []byte, move func([]byte, int64) (int, error)) error {
	const page, large = 4 << 10, 1 << 20
	setFlags := func(flags int) error {
		_, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, flags)
		return err
	}
	done := 0
	if whole := len(data) / page * page; whole >= large && setFlags(unix.O_DIRECT) == nil {
		_, err := move(data[:whole], 0)
		if err == nil {
			done = whole
		} else if !errors.Is(err, unix.EINVAL) {
			return err
		}
		if err := setFlags(0); err != nil {
			return err
		}
	}
	_, err := move(data[done:], int64(done))
	return err
}

// flush has nothing to do for the folder of manifests until the first one is written.
func (d directory) flush(_ context.Context, key string) error {
	return d.in(func(root *os.Root) error {
		file, err := root.OpenFile(key, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err == nil {
			return errors.Join(file.Sync(), file.Close())
		} else if key == backupsFolder && errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func (d directory) get(_ context.Context, key string, limit int, spare []byte) (data []byte, err error) {
	err = d.in(func(root *os.Root) error {
		// Without O_NONBLOCK, opening a named pipe would wait for ever.
		file, err := root.OpenFile(key, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		info, err := file.Stat()
		if err != nil {
			return err
		} else if !info.Mode().IsRegular() {
			return fs.ErrNotExist
		}
		data = sized(spare, int(min(info.Size(), int64(limit))))
		return transfer(file, data, file.ReadAt)
	})
	return data, err
}

func (d directory) list(_ context.Context, folder string) (entries []entry, err error) {
	read := func(file *os.File) error {
		for len(entries) <= maxListing {
			infos, err := file.Readdir(1024)
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			for _, info := range infos {
				entries = append(entries, entry{info.Name(), info.Size(), info.ModTime()})
			}
		}
		return errLongListing
	}
	err = d.in(func(root *os.Root) error { return inFolder(root, folder, read) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func (d directory) remove(ctx context.Context, key string) error {
	return d.in(func(root *os.Root) error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err := root.Remove(key); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		// The folders at the top stay, and any other goes with its last file.
		for folder := path.Dir(key); strings.Contains(folder, "/") && root.Remove(folder) == nil; {
			folder = path.Dir(folder)
		}
		return nil
	})
}
