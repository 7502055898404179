package volume

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// An import is an image that holds one of the catalogue's, and that volumes are cloned from. Each attempt has a
// name of its own, made of the digest and the time, and is whole once it has its snapshot. So hosts need no lock.

const importMarker = "/ferry-image-"

func importPrefix(pool, digest string) string { return pool + importMarker + digest + "." }

func importName(pool, digest string, at time.Time) string {
	return importPrefix(pool, digest) + strconv.FormatInt(at.UnixNano(), 36)
}

func isImport(image string) bool { return strings.Contains(image, importMarker) }

func importedAt(image string) time.Time {
	nanoseconds, _ := strconv.ParseInt(image[strings.LastIndex(image, ".")+1:], 36, 64) // Any other name is old.
	return time.Unix(0, nanoseconds)
}

func wholeImport(image string) string { return cloud.RBDSnapshot(image, "whole") }

func (c ceph) Import(ctx context.Context, args wire.CreateVolumeArgs, progress *tasks.Progress) (err error) {
	// Another host may delete an unused import just after it was found.
	for range 2 {
		var image string
		if image, err = c.importOnce(ctx, args, progress); err == nil {
			err = c.clone(ctx, wholeImport(image), args.SizedVolume)
		}
		if !fault.Is(err, fault.NotFound) {
			break
		}
	}
	return err
}

// findImport returns the earliest whole import of an image, or "".
func (c ceph) findImport(ctx context.Context, digest string) (string, error) {
	images, err := c.pool.List(ctx)
	slices.Sort(images)
	for _, image := range images {
		if !strings.HasPrefix(image, importPrefix(c.pool.Name(), digest)) {
			continue
		}
		if _, err := c.pool.Size(ctx, wholeImport(image)); !fault.Is(err, fault.NotFound) {
			return image, err
		}
	}
	return "", err
}

func (c ceph) importOnce(ctx context.Context, args wire.CreateVolumeArgs, progress *tasks.Progress) (string, error) {
	digest := args.Base.SHA256
	if image, err := c.findImport(ctx, digest); image != "" || err != nil {
		return image, err
	}
	unlock, err := c.lockImport(ctx, digest, progress)
	if err != nil {
		return "", err
	}
	defer unlock()
	if image, err := c.findImport(ctx, digest); image != "" || err != nil {
		return image, err
	}
	own := importName(c.pool.Name(), digest, time.Now())
	err = c.writeImport(ctx, own, args, progress)
	var first string
	if err == nil {
		first, err = c.findImport(ctx, digest)
	}
	if first != own && ctx.Err() == nil {
		_ = c.pool.Delete(ctx, own) // EvictImports deletes what this does not.
	}
	if err == nil && first == "" {
		err = fault.New(fault.NotFound, "the imported image has gone from Ceph")
	}
	return first, err
}

// importer is a task that imports an image.
type importer struct {
	progress *tasks.Progress
	ended    chan struct{}
}

// lockImport waits for any other task of this host that imports the image, and shows its progress meanwhile.
func (c ceph) lockImport(ctx context.Context, digest string, progress *tasks.Progress) (unlock func(), _ error) {
	own := &importer{progress, make(chan struct{})}
	for {
		stored, taken := c.importing.LoadOrStore(digest, own)
		if !taken {
			return func() {
				c.importing.Delete(digest)
				close(own.ended)
			}, nil
		}
		other := stored.(*importer)
		select {
		case <-other.ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Second):
			progress.Total.Store(other.progress.Total.Load())
			progress.Done.Store(other.progress.Done.Load())
		}
	}
}

// writeImport reads the image through a layer, as a guest would. The import has the size of the smallest volume
// that can hold it.
func (c ceph) writeImport(
	ctx context.Context, image string, args wire.CreateVolumeArgs, progress *tasks.Progress,
) error {
	store, size := c.host.Store, max(cloud.WholeGiB(args.Base.VirtualSize), 1)*cloud.GiB
	base := wire.NewCopy{Machine: vm.Machine{Base: args.Base}, Download: args.Download}
	if err := store.FetchBase(ctx, base, progress); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "ferry-import-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	view := virt.File{Path: filepath.Join(dir, "view.qcow2"), Format: cloud.Qcow2}
	if err := store.Tool.CreateLayer(ctx, view.Path, store.Bases.File(args.Base), size); err != nil {
		return err
	}
	reader, err := store.Tool.OpenDisk(ctx, view, "")
	if err != nil {
		return err
	}
	if err := cmp.Or(disks.WriteImage(ctx, c.pool, image, size, reader, progress), reader.Close()); err != nil {
		return err
	}
	return c.pool.Snapshot(ctx, wholeImport(image))
}

// RunEviction deletes the imports that are older than age and unused, until ctx ends. Every host does so, each at
// times of its own.
func (s *Service) RunEviction(ctx context.Context, age time.Duration) {
	period := max(age/4, time.Second)
	for backoff.Sleep(ctx, period/2+rand.N(period)) == nil {
		if err := s.evictImports(ctx, age); err != nil && ctx.Err() == nil {
			s.guests.Log.WarnContext(ctx, "cannot delete unused images from Ceph", "error", err)
		}
	}
}

// importGrace keeps an import that is not open yet, or not cloned yet, whatever the settings say.
const importGrace = 10 * time.Minute

func (s *Service) evictImports(ctx context.Context, age time.Duration) error {
	pool := s.guests.Pool
	images, err := pool.List(ctx)
	for _, image := range images {
		if !isImport(image) || time.Since(importedAt(image)) < max(age, importGrace) {
			continue
		}
		// One whose deletion was cut short is listed, but not found.
		used, usedErr := pool.InUse(ctx, image)
		if usedErr == nil && !used || fault.Is(usedErr, fault.NotFound) {
			usedErr = pool.Delete(ctx, image)
		}
		err = errors.Join(err, usedErr)
	}
	return err
}
