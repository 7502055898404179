// Package volume makes, copies, grows and deletes volumes and their snapshots, on the host and in Ceph. A volume that
// a guest has is also one of that guest's disks, which the package guest looks after. Not for import by other programs.
package volume

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// backend is one place in which volumes lie. Each method is safe to call again after a failure or a crash.
type backend interface {
	// Create makes a volume that holds a disk's data, or only zeros if from is nil.
	Create(ctx context.Context, to wire.SizedVolume, from virt.DiskReader, progress *tasks.Progress) error
	// Import makes a volume of an image.
	Import(ctx context.Context, args wire.CreateVolumeArgs, progress *tasks.Progress) error
	// Clone makes a volume, and Snapshot a snapshot, of a source in the same backend.
	Clone(ctx context.Context, to wire.SizedVolume, source wire.VolumeRef, progress *tasks.Progress) error
	Snapshot(ctx context.Context, to wire.SizedVolume, source wire.VolumeRef, progress *tasks.Progress) error
	// Open reads a volume or a snapshot as it is at one instant.
	Open(ctx context.Context, ref wire.VolumeRef) (virt.DiskReader, error)
	Grow(ctx context.Context, volume wire.SizedVolume) error
	Delete(ctx context.Context, ref wire.VolumeRef) error
}

// Service is one host's part in volumes.
type Service struct {
	guests   *guest.Host
	local    local
	backends map[cloud.Backend]backend
	recorder recorder
}

// New returns the service.
func New(guests *guest.Host) *Service {
	s := &Service{guests: guests, local: local{guests}}
	s.backends = map[cloud.Backend]backend{cloud.LocalBackend: s.local}
	if guests.Pool != nil {
		s.backends[cloud.RBDBackend], s.recorder.wake = ceph{guests.Pool, guests, &sync.Map{}}, wakeup.New()
	}
	return s
}

func (s *Service) backendOf(ref wire.VolumeRef) (backend, error) {
	if found := s.backends[ref.Backend]; found != nil {
		return found, nil
	}
	return nil, fault.New(fault.Refused, "the host is not set up for %s volumes", ref.Backend)
}

// task is one task on a volume.
type task struct {
	*Service
	tasks.Task
}

// Handlers lists the tasks that this package carries out.
func (s *Service) Handlers() []tasks.Handler {
	open := func(t tasks.Task) task { return task{s, t} }
	return []tasks.Handler{
		tasks.Action(wire.CreateVolume, open, task.create, "the host could not make the volume"),
		tasks.Action(wire.SnapshotVolume, open, task.snapshot, "the host could not take the snapshot"),
		tasks.Action(wire.DeleteVolume, open, task.delete, "the host could not delete the data"),
		tasks.Action(wire.GrowVolume, open, task.grow, "the host could not grow the volume"),
		tasks.Method(wire.UploadVolume, open, task.upload, "the host could not make the image"),
		tasks.Action(wire.Blocklist, open, task.blocklist, "the host could not shut the old guest out of Ceph"),
		tasks.Action(wire.CopyAttachedVolume, open, task.copyAttached, "the host could not copy the volume").Yields(),
	}
}

// Drop serves wire.DropVolume.
func (s *Service) Drop(ctx context.Context, ref wire.VolumeRef) error {
	return s.local.Delete(ctx, ref)
}

func (t task) create(ctx context.Context, args wire.CreateVolumeArgs) error {
	to, err := t.backendOf(args.Volume)
	switch {
	case err != nil:
		return err
	case args.Base.SHA256 != "":
		return to.Import(ctx, args, t.Progress)
	case args.Source.ID == "":
		return to.Create(ctx, args.SizedVolume, nil, t.Progress)
	case args.Source.Backend == args.Volume.Backend:
		return to.Clone(ctx, args.SizedVolume, args.Source, t.Progress)
	}
	return t.read(ctx, args.Source, func(from virt.DiskReader) error {
		return to.Create(ctx, args.SizedVolume, from, t.Progress)
	})
}

func (t task) read(ctx context.Context, ref wire.VolumeRef, use func(virt.DiskReader) error) error {
	source, err := t.backendOf(ref)
	if err != nil {
		return err
	}
	reader, err := source.Open(ctx, ref)
	if err != nil {
		return err
	}
	return errors.Join(use(reader), reader.Close())
}

func (t task) snapshot(ctx context.Context, args wire.CreateVolumeArgs) error {
	b, err := t.backendOf(args.Source)
	if err != nil {
		return err
	}
	return b.Snapshot(ctx, args.SizedVolume, args.Source, t.Progress)
}

func (t task) delete(ctx context.Context, ref wire.VolumeRef) error {
	b, err := t.backendOf(ref)
	if err != nil {
		return err
	}
	return b.Delete(ctx, ref)
}

func (t task) grow(ctx context.Context, volume wire.SizedVolume) error {
	b, err := t.backendOf(volume.Volume)
	if err != nil {
		return err
	}
	return b.Grow(ctx, volume)
}

func (t task) copyAttached(ctx context.Context, args wire.CopyAttachedArgs) error {
	to, err := t.backendOf(args.To.Volume)
	if err != nil {
		return err
	}
	read := func(ctx context.Context, export guest.Export) error {
		if from := export.Disks[args.Disk]; from != nil {
			return to.Create(ctx, args.To, from, t.Progress)
		}
		return fmt.Errorf("the guest has no disk %q", args.Disk)
	}
	return t.guests.ForTask(t.Task).ExportDisks(ctx, args.Copy, guest.ExportOptions{}, read)
}
