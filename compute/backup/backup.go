// Package backup writes a guest's disks to the backup store. Package disks restores them. Not for import by other
// programs.
package backup

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"slices"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/backupstore"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// Handler returns the task that makes a backup. If it is interrupted, it starts again from a new instant.
func Handler(host *guest.Host) tasks.Handler {
	open := func(task tasks.Task) *backup { return &backup{Guest: host.ForTask(task), store: host.Store.Backups} }
	return tasks.Method(wire.MakeBackup, open, (*backup).run, "the host could not make the backup").Yields()
}

type backup struct {
	*guest.Guest
	store  *backupstore.Store
	writer *backupstore.Writer
}

func (b *backup) run(ctx context.Context, args wire.BackupArgs) (result wire.BackupResult, err error) {
	c, err := b.Journal.RequireCopy(args.Copy)
	if err != nil {
		return result, err
	}
	args.Description.ServerID = b.ID
	c.Machine.Hardware.Disks = c.Machine.Disks()
	// The store is opened first, so that the guest is not frozen for a backup that cannot be written.
	writer, existing, err := b.store.Begin(ctx, args, c.Machine, disks.ReportTo(b.Progress))
	if writer == nil {
		return existing.Result, err
	}
	b.writer = writer
	defer writer.Close()
	err = writer.AddBase(ctx, func() (string, error) { return b.Files.Dir(c).Base.Path, b.Files.VerifyBase(ctx, c) })
	if err != nil {
		return result, err
	}
	var options guest.ExportOptions
	options.Checkpoint, options.Since = writer.Checkpoints()
	var instant guest.Export
	err = b.ExportDisks(ctx, c.ID, options, func(ctx context.Context, export guest.Export) error {
		instant = export
		return b.addAll(ctx, export)
	})
	if err != nil {
		return result, err
	}
	return writer.Commit(ctx, instant.At, instant.Frozen)
}

// addAll takes the auxiliary files first, since nothing holds them at the disks' instant.
func (b *backup) addAll(ctx context.Context, export guest.Export) error {
	if err := b.SaveTPM(ctx, export.Copy); err != nil {
		return err
	}
	for _, role := range disks.AuxRoles(export.Copy) {
		if err := b.addFile(ctx, export.Copy, role); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(export.Disks)) {
		if err := b.addDisk(ctx, export.Copy, name, export.Disks[name]); err != nil {
			return err
		}
	}
	return nil
}

// addFile leaves out swap and the config drive, which each copy makes for itself.
func (b *backup) addFile(ctx context.Context, c journal.Copy, role string) error {
	if !layers.IsTransferred(role) {
		return nil
	}
	file, err := os.Open(b.Files.AuxFile(c, role))
	if errors.Is(err, fs.ErrNotExist) && layers.GuestWrites(role) {
		return nil // The guest has never started.
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return b.writer.AddFile(ctx, role, file, info.Size())
}

func (b *backup) addDisk(ctx context.Context, c journal.Copy, name string, disk virt.DiskReader) error {
	source, dir := sourceOf(ctx, disk), b.Files.Dir(c)
	var base virt.DiskReader
	if name == vm.RootDisk && c.Machine.Base.SHA256 != "" {
		source.OpenBase = func() (backupstore.Source, error) {
			// A block is left out for being as in the base, so this file must be the one that the store has.
			if err := b.Files.VerifyBase(ctx, c); err != nil {
				return backupstore.Source{}, err
			}
			opened, err := dir.Tool.OpenDisk(ctx, dir.Base, "")
			if err != nil {
				return backupstore.Source{}, err
			}
			base = opened
			return sourceOf(ctx, base), nil
		}
	}
	err := b.writer.AddDisk(ctx, name, source)
	if base != nil {
		_ = base.Close() // Nothing was written.
	}
	return err
}

func sourceOf(ctx context.Context, disk virt.DiskReader) backupstore.Source {
	return backupstore.Source{
		ReaderAt: disk, Size: disk.Size(), Data: convert(disk.Data(ctx)), Changed: convert(disk.Changed(ctx)),
	}
}

func convert(extents iter.Seq2[virt.Extent, error]) iter.Seq2[backupstore.Extent, error] {
	if extents == nil {
		return nil
	}
	return func(yield func(backupstore.Extent, error) bool) {
		extents(func(part virt.Extent, err error) bool { return yield(backupstore.Extent(part), err) })
	}
}
