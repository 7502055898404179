package volume

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// ceph keeps each volume in an image of a pool, and each snapshot as one of that image's.
type ceph struct {
	pool virt.Pool
	host *guest.Host
	// importing lets one task at a time import each image.
	importing *sync.Map
}

func (c ceph) Create(ctx context.Context, to wire.SizedVolume, from virt.DiskReader, progress *tasks.Progress) error {
	return disks.WriteImage(ctx, c.pool, to.Volume.Image, to.Bytes, from, progress)
}

func (c ceph) Clone(ctx context.Context, to wire.SizedVolume, source wire.VolumeRef, _ *tasks.Progress) error {
	snapshot, release, err := c.freeze(ctx, source.Image, "for-"+to.Volume.ID)
	if err != nil {
		return err
	}
	return cmp.Or(c.clone(ctx, snapshot, to), release())
}

func (c ceph) clone(ctx context.Context, snapshot string, to wire.SizedVolume) error {
	image := to.Volume.Image
	if err := disks.MakeImage(ctx, c.pool, image, func() error {
		return c.pool.Clone(ctx, snapshot, image)
	}); err != nil {
		return err
	}
	return c.pool.Grow(ctx, image, to.Bytes)
}

// freeze returns a snapshot as it is. Of an image it takes one, which release deletes.
func (c ceph) freeze(ctx context.Context, name, label string) (snapshot string, release func() error, _ error) {
	if strings.Contains(name, "@") {
		return name, func() error { return nil }, nil
	}
	snapshot = cloud.RBDSnapshot(name, label)
	return snapshot, func() error { return c.pool.Delete(context.WithoutCancel(ctx), snapshot) },
		c.pool.Snapshot(ctx, snapshot)
}

func (c ceph) Snapshot(ctx context.Context, to wire.SizedVolume, source wire.VolumeRef, _ *tasks.Progress) error {
	if !strings.HasPrefix(to.Volume.Image, source.Image+"@") {
		return fmt.Errorf("%q cannot name a snapshot of %s", to.Volume.Image, source.Image)
	}
	return c.pool.Snapshot(ctx, to.Volume.Image)
}

// frozenReader reads a snapshot that was taken for it.
type frozenReader struct {
	virt.DiskReader
	release func() error
}

func (r frozenReader) Close() error { return cmp.Or(r.DiskReader.Close(), r.release()) }

// Open reads a snapshot of a volume, since a guest may be writing to it.
func (c ceph) Open(ctx context.Context, ref wire.VolumeRef) (virt.DiskReader, error) {
	snapshot, release, err := c.freeze(ctx, ref.Image, "read-"+uuid.NewString())
	if err != nil {
		return nil, err
	}
	reader, err := c.pool.Read(ctx, snapshot)
	if err != nil {
		return nil, cmp.Or(err, release())
	}
	return frozenReader{reader, release}, nil
}

func (c ceph) Grow(ctx context.Context, volume wire.SizedVolume) error {
	return c.pool.Grow(ctx, volume.Volume.Image, volume.Bytes)
}

func (c ceph) Delete(ctx context.Context, ref wire.VolumeRef) error {
	return c.pool.Delete(ctx, ref.Image)
}

// blocklist takes the images side by side, since each waits for Ceph's monitors.
func (t task) blocklist(ctx context.Context, args wire.BlocklistArgs) error {
	if _, err := t.backendOf(wire.VolumeRef{Backend: cloud.RBDBackend}); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(4)
	for _, image := range args.Images {
		group.Go(func() error {
			if err := t.guests.Pool.Blocklist(ctx, image); !fault.Is(err, fault.NotFound) {
				return err
			}
			return nil // No client can write to an image that is gone.
		})
	}
	return group.Wait()
}

// InspectPool serves wire.InspectPool.
func (s *Service) InspectPool(ctx context.Context, _ wire.None) (report wire.PoolReport, _ error) {
	if _, err := s.backendOf(wire.VolumeRef{Backend: cloud.RBDBackend}); err != nil {
		return report, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wire.MaxPoolInspection-time.Second,
		fmt.Errorf("there was no answer from Ceph in %s", wire.MaxPoolInspection-time.Second))
	defer cancel()
	var health errgroup.Group
	health.Go(func() (err error) {
		report.Warning, err = s.guests.Pool.Warning(ctx)
		return err
	})
	images, err := s.guests.Pool.List(ctx)
	if err := cmp.Or(err, health.Wait()); err != nil {
		return wire.PoolReport{Problem: wire.Truncate(err.Error())}, nil
	}
	report.Images = slices.DeleteFunc(images, isImport)
	return report, nil
}
