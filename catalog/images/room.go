package images

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

const partPattern = "upload-*.part"

// errFull has Glance's status for it.
var errFull = fault.New(fault.TooLarge,
	"The disk that holds the images is full: it has no space for this one. Delete some, or tell an administrator.")

// requireSpace keeps a twentieth of the disk free, up to 1 GiB, since the database and the logs may be on it too.
func (c *Catalog) requireSpace(bytes int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(c.dir, &disk); err != nil {
		return err
	}
	free, spare := int64(disk.Bavail)*disk.Bsize, min(int64(disk.Blocks)*disk.Bsize/20, cloud.GiB)
	if bytes > free-spare {
		return errFull
	}
	return nil
}

func nameFullDisk(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return errFull
	}
	return err
}

// CheckSize refuses a file that is over the cap, or that the disk has no room for.
func (c *Catalog) CheckSize(bytes int64) error {
	if err := c.checkCap(bytes); err != nil {
		return err
	}
	return c.requireSpace(bytes)
}

func (c *Catalog) checkCap(bytes int64) error {
	if bytes > c.sizeCap {
		return fault.New(fault.TooLarge, "The image is larger than %s (images.image_size_cap).",
			humanize.IBytes(uint64(c.sizeCap)))
	}
	return nil
}

// spaceGuard is a writer that fails once the disk is nearly full. It goes before the file.
type spaceGuard struct{ *Catalog }

func (g spaceGuard) Write(data []byte) (int, error) {
	return len(data), g.requireSpace(int64(len(data)))
}

// arrivals counts the bytes of each project's uploads under way, so that many at once cannot pass its quota together.
type arrivals struct {
	mu    sync.Mutex
	bytes map[string]int64
}

func (a *arrivals) add(project string, bytes int64) (total int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	total = a.bytes[project] + bytes
	a.bytes[project] = total
	if total == 0 {
		delete(a.bytes, project)
	}
	return total
}

// metered is an upload that stops at its project's quota.
type metered struct {
	io.Reader
	arrivals *arrivals
	project  string
	quota    quotas.ImageRoom
	read     int64
}

func (m *metered) Read(into []byte) (int, error) {
	n, err := m.Reader.Read(into)
	m.read += int64(n)
	if over := m.quota.Admit(0, m.arrivals.add(m.project, int64(n))); over != nil {
		return n, over
	}
	return n, err
}

// removeAbandoned deletes the files of uploads whose process was killed. One that is under way holds a lock on its file.
func (c *Catalog) removeAbandoned(ctx context.Context) error {
	entries, err := os.ReadDir(c.dir)
	for _, entry := range entries {
		isPart, _ := filepath.Match(partPattern, entry.Name())
		if !isPart || ctx.Err() != nil {
			continue
		}
		if file, openErr := os.OpenFile(filepath.Join(c.dir, entry.Name()), os.O_RDWR, 0); openErr == nil {
			if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
				err = errors.Join(err, os.Remove(file.Name()))
			}
			_ = file.Close()
		}
	}
	return err
}
