package disks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// volumeLayer is the one file of a volume that lies outside any server.
var volumeLayer = layers.Name(vm.RootDisk, 0)

// AddVolume records a copy of a local volume or snapshot, which is not whole yet. A ticket lets another host send it.
func (s *Store) AddVolume(volume wire.SizedVolume, ticket string) (journal.Copy, error) {
	ref := volume.Volume
	if err := uuid.Validate(ref.ID); err != nil || ref.Backend != cloud.LocalBackend || volume.Bytes <= 0 {
		return journal.Copy{}, fmt.Errorf("%+v is no local volume", volume)
	}
	files := s.Of(ref.ID)
	c := journal.Copy{ID: ref.Copy, Volume: true, Machine: vm.Machine{RootBytes: volume.Bytes}, Ticket: ticket}
	if ticket != "" {
		c.Tops = map[string]string{vm.RootDisk: volumeLayer}
	}
	c, err := files.journal.AddCopy(c)
	if err != nil {
		return c, err
	}
	return c, os.MkdirAll(files.Dir(c).Path, 0o711)
}

// MakeVolume makes a local volume or snapshot, unless it is whole already. write makes its file.
func (s *Store) MakeVolume(volume wire.SizedVolume, write func(file virt.File) error) error {
	c, err := s.AddVolume(volume, "")
	if err != nil || c.Complete() {
		return err
	}
	files := s.Of(volume.Volume.ID)
	file := files.Dir(c).Layer(volumeLayer)
	// What an earlier attempt has left may be a link to a server's disk, which must not be written over.
	if err := durable.Remove(file.Path); err != nil {
		return err
	}
	if err := errors.Join(write(file), files.ReleaseSpace(c)); err != nil {
		return err
	}
	return files.CompleteVolume(c)
}

// CompleteVolume records that a volume's file is whole.
func (f Files) CompleteVolume(c journal.Copy) error {
	if err := errors.Join(durable.Sync(f.Dir(c).Path), durable.Sync(f.store.Instances)); err != nil {
		return err
	}
	return f.journal.UpdateCopy(&c, func(c *journal.Copy) {
		c.Role, c.Tops, c.Ticket, c.Merged = journal.Active, map[string]string{vm.RootDisk: volumeLayer}, "", nil
	})
}

// FillVolume is the write of MakeVolume for a volume that is to hold a disk's data.
func (s *Store) FillVolume(
	ctx context.Context, file virt.File, size int64, from virt.DiskReader, progress *tasks.Progress,
) error {
	if from.Size() > size {
		return fault.New(fault.Invalid, "the source holds %d bytes, which do not fit into %d", from.Size(), size)
	}
	total, err := DataBytes(ctx, from)
	if err != nil {
		return err
	}
	progress.Total.Store(progress.Done.Load() + total)
	if err := s.Reserve(ctx, filepath.Dir(file.Path), total); err != nil {
		return err
	}
	return s.WriteLayer(ctx, file, size, from, progress)
}

// FindVolume returns the copy and the file of a local volume or snapshot that is whole. The file is safe to open.
func (s *Store) FindVolume(ref wire.VolumeRef) (journal.Copy, virt.File, error) {
	if err := uuid.Validate(ref.ID); err != nil {
		return journal.Copy{}, virt.File{}, fmt.Errorf("volume %q: %w", ref.ID, err)
	}
	files := s.Of(ref.ID)
	c, _ := files.journal.FindCopy(ref.Copy)
	if !c.Volume || !c.Complete() {
		return c, virt.File{}, fault.New(
			fault.Conflict,
			"the host does not have the data of %s; see `ferry doctor`",
			ref.ID,
		)
	}
	file := files.Dir(c).Layer(volumeLayer)
	header, err := s.Tool.Header(file.Path)
	if err == nil && header.Backing != "" {
		err = fmt.Errorf("%s has a backing file", file.Path)
	}
	return c, file, err
}

// LinkVolume gives a server's copy a volume's file as the named disk, and returns the name of that layer. It is a
// hard link, so this takes no time, and whichever of the two the database names has all that the guest writes.
func (f Files) LinkVolume(ctx context.Context, c journal.Copy, disk string, from wire.VolumeRef) (string, error) {
	dir, top := f.Dir(c), layers.Name(disk, 0)
	if _, _, valid := layers.Parse(top); !valid {
		return "", fmt.Errorf("%q cannot name a disk", disk)
	}
	_, file, err := f.store.FindVolume(from)
	if err != nil {
		return "", err
	}
	// Its checkpoints are those of the backups and the standby of the server that had it last.
	if err := dir.Tool.Track(ctx, file, virt.Tracking{}); err != nil {
		return "", err
	}
	if err := cmp.Or(durable.Remove(dir.Join(top)), os.Link(file.Path, dir.Join(top))); err != nil {
		return "", err
	}
	return top, durable.Sync(dir.Path)
}

// LinkVolumes is LinkVolume for each local volume of a new copy. It adds their layers to tops.
func (f Files) LinkVolumes(
	ctx context.Context, c journal.Copy, volumes map[string]wire.VolumeRef, tops map[string]string,
) (_ map[string]string, err error) {
	all := map[string]string{}
	maps.Copy(all, tops)
	for disk, from := range volumes {
		if err := os.MkdirAll(f.Dir(c).Path, 0o711); err != nil {
			return nil, err
		}
		if all[disk], err = f.LinkVolume(ctx, c, disk, from); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// ExtractVolume gives a disk that no guest is using a copy of its own. A disk of one file is linked. One of several
// is copied, because a snapshot or another copy may need its layers as they are.
func (f Files) ExtractVolume(
	ctx context.Context, c journal.Copy, disk string, to wire.VolumeRef, progress *tasks.Progress,
) error {
	dir := f.Dir(c)
	chain, err := dir.Chain(c.Tops[disk])
	if err != nil {
		return err
	}
	size, err := dir.Size(chain.Top())
	needed, neededErr := f.NeededByOthers(c)
	if err := cmp.Or(err, neededErr, dir.Link(ctx, chain)); err != nil {
		return err
	}
	top := dir.Layer(chain.Top())
	return f.store.MakeVolume(wire.SizedVolume{Volume: to, Bytes: size}, func(file virt.File) error {
		if len(chain.Files) == 1 && !slices.Contains(needed, chain.Top()) {
			return cmp.Or(os.Link(top.Path, file.Path), durable.Sync(file.Path))
		}
		reader, err := dir.Tool.OpenDisk(ctx, top, "")
		if err != nil {
			return err
		}
		return errors.Join(f.store.FillVolume(ctx, file, size, reader, progress), reader.Close())
	})
}

// RemoveLayers deletes the layers of a disk that a copy no longer has, except those that another holder needs.
func (f Files) RemoveLayers(c journal.Copy, disk string) error {
	dir := f.Dir(c)
	entries, err := os.ReadDir(dir.Path)
	var needed []string
	for _, layer := range f.journal.HeldByOthers(c) {
		if of, _, _ := layers.Parse(layer.Name); of == disk {
			chain, chainErr := dir.Chain(layer.Name)
			needed, err = append(needed, chain.Names...), cmp.Or(err, chainErr)
		}
	}
	var kept []string
	for _, entry := range entries {
		name := entry.Name()
		if err == nil && strings.HasPrefix(name, disk+".") && !slices.Contains(needed, name) {
			err = durable.Remove(dir.Join(name))
		} else if _, _, isLayer := layers.Parse(name); isLayer {
			kept = append(kept, name)
		}
	}
	return cmp.Or(err, f.journal.SetLayers(c.Dir, kept))
}
