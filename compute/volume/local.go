package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/google/uuid"

	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// local keeps each volume and each snapshot in one qcow2 file with no backing, so that none depends on another.
type local struct{ host *guest.Host }

func (l local) Create(ctx context.Context, to wire.SizedVolume, from virt.DiskReader, progress *tasks.Progress) error {
	store := l.host.Store
	return store.MakeVolume(to, func(file virt.File) error {
		if from != nil {
			return store.FillVolume(ctx, file, to.Bytes, from, progress)
		}
		return cmp.Or(
			store.CheckSpace(ctx, store.Instances, 0),
			store.Tool.CreateLayer(ctx, file.Path, virt.File{}, to.Bytes),
		)
	})
}

func (l local) Import(ctx context.Context, args wire.CreateVolumeArgs, progress *tasks.Progress) error {
	store := l.host.Store
	return store.MakeVolume(args.SizedVolume, func(file virt.File) error {
		image := wire.NewCopy{Machine: vm.Machine{Base: args.Base}, Download: args.Download}
		if err := store.FetchBase(ctx, image, progress); err != nil {
			return err
		}
		// The image is read through a layer, as a guest would read it.
		view := virt.File{Path: file.Path + ".part", Format: cloud.Qcow2}
		defer func() { _ = os.Remove(view.Path) }()
		size := max(args.Base.VirtualSize, args.Bytes)
		if err := store.Tool.CreateLayer(ctx, view.Path, store.Bases.File(args.Base), size); err != nil {
			return err
		}
		reader, err := store.Tool.OpenDisk(ctx, view, "")
		if err != nil {
			return err
		}
		return errors.Join(store.FillVolume(ctx, file, args.Bytes, reader, progress), reader.Close())
	})
}

func (l local) Clone(ctx context.Context, to wire.SizedVolume, source wire.VolumeRef, progress *tasks.Progress) error {
	reader, err := l.Open(ctx, source)
	if err != nil {
		return err
	}
	return errors.Join(l.Create(ctx, to, reader, progress), reader.Close())
}

func (l local) Snapshot(
	ctx context.Context, to wire.SizedVolume, source wire.VolumeRef, progress *tasks.Progress,
) error {
	return l.Clone(ctx, to, source, progress)
}

func (l local) Open(ctx context.Context, ref wire.VolumeRef) (virt.DiskReader, error) {
	_, file, err := l.host.Store.FindVolume(ref)
	if err != nil {
		return nil, err
	}
	return l.host.Store.Tool.OpenDisk(ctx, file, "")
}

func (l local) Grow(ctx context.Context, volume wire.SizedVolume) error {
	c, file, err := l.host.Store.FindVolume(volume.Volume)
	if err != nil {
		return err
	}
	if err := l.host.Store.Tool.Grow(ctx, file.Path, volume.Bytes); err != nil {
		return err
	}
	return l.host.Journal.Entry(volume.Volume.ID).UpdateCopy(&c, func(c *journal.Copy) {
		c.Machine.RootBytes = volume.Bytes
	})
}

func (l local) Delete(_ context.Context, ref wire.VolumeRef) error {
	if err := uuid.Validate(ref.ID); err != nil {
		return fmt.Errorf("volume %q: %w", ref.ID, err)
	}
	g := l.host.Guest(ref.ID)
	if c, _ := g.Journal.FindCopy(ref.Copy); !c.Volume {
		return nil
	}
	c, known := g.RevokeTicket(ref.Copy)
	if !known {
		return nil
	}
	return g.Files.Destroy(c)
}
