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

// errFull is TooLarge because that is the status which Glance returns when its store is full.
var errFull = fault.New(fault.TooLarge,
	"The disk that holds the images is full: it has no space for this one. Delete some, or tell an administrator.")

// requireSpace refuses to write bytes that would leave less than 5% of the disk free, or less than 1 GiB if
// that is smaller. The database and the logs may be on the same disk.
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

func translateDiskFull(err error) error {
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

// spaceGuard is a writer that fails once the disk is nearly full. It must come before the file in an
// io.MultiWriter, so that the write is refused before it happens.
type spaceGuard struct{ *Catalog }

func (g spaceGuard) Write(data []byte) (int, error) {
	return len(data), g.requireSpace(int64(len(data)))
}

// pendingUploads counts the bytes that each project's unfinished uploads have received, so that concurrent
// uploads cannot exceed its quota together.
type pendingUploads struct {
	mu    sync.Mutex
	bytes map[string]int64
}

func (a *pendingUploads) add(project string, bytes int64) (total int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	total = a.bytes[project] + bytes
	a.bytes[project] = total
	if total == 0 {
		delete(a.bytes, project)
	}
	return total
}

// quotaReader reads an upload, and fails once the project would exceed its quota.
type quotaReader struct {
	io.Reader
	uploads *pendingUploads
	project string
	quota   quotas.ImageUsage
	read    int64
}

func (m *quotaReader) Read(into []byte) (int, error) {
	n, err := m.Reader.Read(into)
	m.read += int64(n)
	if over := m.quota.Admit(0, m.uploads.add(m.project, int64(n))); over != nil {
		return n, over
	}
	return n, err
}

// removeAbandoned deletes the files of uploads whose process was killed. A running upload holds a lock on its
// file, so a file that can be locked is abandoned.
func (c *Catalog) removeAbandoned(ctx context.Context) error {
	entries, err := os.ReadDir(c.dir)
	for _, entry := range entries {
		isPart, _ := filepath.Match(partPattern, entry.Name())
		if !isPart || ctx.Err() != nil {
			continue
		}
		file, openErr := os.OpenFile(filepath.Join(c.dir, entry.Name()), os.O_RDWR, 0)
		if openErr == nil {
			if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
				err = errors.Join(err, os.Remove(file.Name()))
			}
			_ = file.Close()
		}
	}
	return err
}
