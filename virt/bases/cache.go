// Package bases is a host's cache of base images. A file is named by its SHA-256, is checked
// against it before use, and is never written again. Not for import by other programs.
package bases

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/qcow2"
	"github.com/ferry/ferry/virt"
)

var digestPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// downloader is the owner that Incoming is given for a download from the image API.
const downloader = "download"

// Cache is a directory of base images.
type Cache struct {
	dir     string
	mu      sync.Mutex
	entries map[string]*entry
}

type entry struct {
	// lock is held while the file is checked or fetched, so that concurrent users share one download.
	lock chan struct{}
	// checked is the file as it was when its digest last matched.
	checked identity
}

// identity changes whenever a file is written or replaced.
type identity struct {
	inode    uint64
	size     int64
	modified syscall.Timespec
}

// Open returns the cache in dir. It deletes any download that a crash cut short, and the space reservation of
// that download.
func Open(dir string) (*Cache, error) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if strings.Contains(file.Name(), "."+downloader+".part") {
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
	return &Cache{dir: dir, entries: map[string]*entry{}}, os.MkdirAll(dir, 0o755)
}

// File is where a base is kept. AppArmor's helper for libvirt may read files that end in .img.
func (c *Cache) File(base cloud.Base) virt.File {
	return virt.File{Path: filepath.Join(c.dir, base.SHA256+".img"), Format: base.Format}
}

// Incoming is where a base is put while it arrives, before Install.
func (c *Cache) Incoming(base cloud.Base, owner string) string {
	return filepath.Join(c.dir, base.SHA256+"."+owner+".part")
}

// Verify fails unless the cache holds exactly this base. It reads the file only if that has changed.
func (c *Cache) Verify(ctx context.Context, base cloud.Base) error {
	return c.withEntry(ctx, base, func(e *entry) error { return c.verify(ctx, e, base) })
}

// VerifyOutside is Verify for an adopted guest's base, which stays at its own path outside the cache.
func (c *Cache) VerifyOutside(ctx context.Context, base cloud.Base, path string) error {
	return c.withKey(ctx, path+base.SHA256, func(e *entry) error { return e.verify(ctx, path, base) })
}

// Fetch ensures that the cache holds the base. If it does not, Fetch calls download to fill an empty file.
func (c *Cache) Fetch(ctx context.Context, base cloud.Base, download func(into *os.File) error) error {
	return c.withEntry(ctx, base, func(e *entry) error {
		if c.verify(ctx, e, base) == nil {
			return nil
		}
		path := c.Incoming(base, downloader)
		if err := durable.Remove(path); err != nil {
			return err
		}
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		defer func() { _ = os.Remove(path) }()
		if err := errors.Join(download(file), file.Close()); err != nil {
			return err
		}
		return c.install(ctx, e, base, path)
	})
}

// Install checks the file at path and moves it into the cache.
func (c *Cache) Install(ctx context.Context, base cloud.Base, path string) error {
	return c.withEntry(ctx, base, func(e *entry) error {
		if c.verify(ctx, e, base) == nil {
			return os.Remove(path)
		}
		return c.install(ctx, e, base, path)
	})
}

func (c *Cache) entry(digest string) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[digest] == nil {
		c.entries[digest] = &entry{lock: make(chan struct{}, 1)}
	}
	return c.entries[digest]
}

func (c *Cache) withEntry(ctx context.Context, base cloud.Base, fn func(*entry) error) error {
	if !digestPattern.MatchString(base.SHA256) {
		return fmt.Errorf("%q is not a SHA-256 digest", base.SHA256)
	}
	return c.withKey(ctx, base.SHA256, fn)
}

func (c *Cache) withKey(ctx context.Context, key string, fn func(*entry) error) error {
	e := c.entry(key)
	select {
	case e.lock <- struct{}{}:
		defer func() { <-e.lock }()
		return fn(e)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Cache) verify(ctx context.Context, e *entry, base cloud.Base) error {
	return e.verify(ctx, c.File(base).Path, base)
}

func (e *entry) verify(ctx context.Context, path string, base cloud.Base) error {
	now, err := identify(path)
	if err != nil || now == e.checked {
		return err
	}
	if err := check(ctx, path, base); err != nil {
		return err
	}
	e.checked = now
	return nil
}

func (c *Cache) install(ctx context.Context, e *entry, base cloud.Base, path string) (err error) {
	if err := check(ctx, path, base); err != nil {
		return err
	}
	if err := os.Chmod(path, 0o444); err != nil {
		return err
	}
	if err := durable.Rename(path, c.File(base).Path); err != nil {
		return err
	}
	e.checked, err = identify(c.File(base).Path)
	return err
}

func identify(path string) (identity, error) {
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		return identity{}, &os.PathError{Op: "find the base image", Path: path, Err: err}
	}
	return identity{stat.Ino, stat.Size, stat.Mtim}, nil
}

func check(ctx context.Context, path string, base cloud.Base) error {
	found, err := Identify(ctx, virt.File{Path: path, Format: base.Format}, base.SHA256)
	if err == nil && found.SHA256 != base.SHA256 {
		err = fmt.Errorf("the base image %s has SHA-256 %s, not %s", path, found.SHA256, base.SHA256)
	}
	return err
}

// Identify hashes a whole file and describes it as a base. If expected is set and the digest differs, the
// file cannot be trusted, so its qcow2 header is not parsed.
func Identify(ctx context.Context, image virt.File, expected string) (base cloud.Base, err error) {
	file, err := os.Open(image.Path)
	if err != nil {
		return base, err
	}
	defer func() { _ = file.Close() }()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	base = cloud.Base{SHA256: hex.EncodeToString(hash.Sum(nil)), Format: image.Format, Size: size, VirtualSize: size}
	if err != nil || image.Format != cloud.Qcow2 || cmp.Or(expected, base.SHA256) != base.SHA256 {
		return base, err
	}
	header, err := qcow2.ReadStandalone(file)
	if err != nil {
		return base, fmt.Errorf("the base image %s cannot be used: %w", image.Path, err)
	}
	base.VirtualSize = header.Size
	return base, nil
}
