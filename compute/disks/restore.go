package disks

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/backupstore"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
)

// Fill makes the disks of a new copy that has a directory of its own, from a backup or else from the image. The copy
// is complete only once all of it has been checked and flushed, and until then Fill may run again.
// Its volumes come from where args names them, else from the backup, and else from the copy that it is to replace.
func (f Files) Fill(
	ctx context.Context, c journal.Copy, args wire.NewCopy, replaces journal.Copy, progress *tasks.Progress,
) (err error) {
	var restored map[string]string
	if args.Backup == "" {
		err = f.store.FetchBase(ctx, args, progress)
	} else {
		restored, err = f.restore(ctx, c, args, progress)
	}
	if err == nil {
		restored, err = f.LinkVolumes(ctx, c, args.Volumes, restored)
	}
	for _, name := range c.Machine.LocalVolumes() {
		was, _ := replaces.Machine.Disk(name)
		if disk, _ := c.Machine.Disk(name); err == nil && restored[name] == "" && was.Volume == disk.Volume {
			restored[name], err = f.ShareDisk(replaces, c, name)
		}
	}
	if err != nil {
		return err
	}
	return f.Create(ctx, c, restored)
}

// ReportTo passes the backup store's progress on to a task's.
func ReportTo(progress *tasks.Progress) backupstore.Progress {
	return func(done, total int64) {
		progress.Total.Store(total)
		progress.Done.Store(done)
	}
}

// restore returns the layer that it made for each of the backup's disks.
func (f Files) restore(
	ctx context.Context, c journal.Copy, args wire.NewCopy, progress *tasks.Progress,
) (tops map[string]string, err error) {
	backup, err := f.store.Backups.OpenBackup(ctx, args.Backup, ReportTo(progress))
	if err != nil {
		return nil, err
	}
	defer backup.Close()
	wanted, err := disksToRestore(&backup.Manifest, args.BackupVolumes)
	if err := cmp.Or(err, checkBackupFits(&backup.Manifest, wanted, c)); err != nil {
		return nil, err
	}
	dir := f.Dir(c)
	if err := os.MkdirAll(dir.Path, 0o711); err != nil {
		return nil, err
	}
	tops = map[string]string{}
	for name := range wanted {
		// What an earlier attempt wrote would count against the free space.
		tops[name] = layers.Name(name, 0)
		err = errors.Join(err, durable.Remove(dir.Join(tops[name])))
	}
	// The disks that are left out need no room.
	backup.Disks = slices.Collect(maps.Values(wanted))
	defer func() { _ = space.Release(dir.Path) }()
	if err := cmp.Or(err, f.store.Reserve(ctx, dir.Path, backup.PackedBytes())); err != nil {
		return nil, err
	}
	err = f.store.restoreBase(ctx, backup, args, progress)
	for _, file := range backup.Files {
		if err == nil {
			err = restoreFile(ctx, backup, file, f.AuxFile(c, file.Name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if err == nil {
			err = restoreDisk(ctx, backup, wanted[name], dir, name, c.Machine.Sizes()[name])
		}
	}
	return tops, err
}

// disksToRestore maps the names of the new copy's disks to the backup's. A volume is restored only if it is asked
// for, since it may belong to another server by now.
func disksToRestore(backup *backupstore.Manifest, volumes map[string]string) (map[string]backupstore.Disk, error) {
	wanted := map[string]backupstore.Disk{}
	for _, disk := range backup.Disks {
		if was, _ := backup.Machine.Disk(disk.Name); !was.IsVolume() {
			wanted[disk.Name] = disk
		}
	}
	for name, from := range volumes {
		at := slices.IndexFunc(backup.Disks, func(d backupstore.Disk) bool { return d.Name == from })
		if at < 0 {
			return nil, fault.New(fault.Conflict, "the backup has no disk %s", from)
		}
		wanted[name] = backup.Disks[at]
	}
	return wanted, nil
}

// checkBackupFits refuses a machine that would lose a part of the backup, or lack a part that it needs.
func checkBackupFits(backup *backupstore.Manifest, wanted map[string]backupstore.Disk, c journal.Copy) error {
	refuse := func(format string, args ...any) error {
		return fault.New(fault.Conflict, "the backup does not fit the server: "+format, args...)
	}
	has := func(all []backupstore.Disk, name string) bool {
		return slices.ContainsFunc(all, func(d backupstore.Disk) bool { return d.Name == name })
	}
	if was, is := backup.Machine.Base, c.Machine.Base; was.SHA256 != is.SHA256 || was.Format != is.Format {
		return refuse("it was made on another image")
	} else if _, found := wanted[vm.RootDisk]; !found && !c.Machine.BootsFromVolume() {
		return refuse("it has no root disk")
	}
	for name, disk := range wanted {
		if size, found := c.Machine.Sizes()[name]; !found || size < disk.Bytes {
			return refuse("its disk %s has %d MiB, and the server's %d", disk.Name, disk.Bytes/cloud.MiB, size/cloud.MiB)
		}
	}
	roles := slices.DeleteFunc(AuxRoles(c), func(role string) bool { return !layers.IsTransferred(role) })
	for _, file := range backup.Files {
		if !slices.Contains(roles, file.Name) {
			return refuse("the server has no place for its file %s", file.Name)
		}
	}
	for _, role := range roles {
		if !layers.GuestWrites(role) && !has(backup.Files, role) {
			return refuse("it lacks the server's file %s", role)
		}
	}
	return nil
}

// restoreBase takes the base from the cache, from the store, or, if it is damaged there, from the catalogue. The
// cache checks its digest and its header.
func (s *Store) restoreBase(
	ctx context.Context, backup *backupstore.Reader, args wire.NewCopy, progress *tasks.Progress,
) error {
	base := backup.Machine.Base
	if base.SHA256 == "" {
		return nil
	}
	err := s.Bases.Fetch(ctx, base, func(into *os.File) error {
		if err := s.Reserve(ctx, into.Name(), base.Size); err != nil {
			return err
		}
		defer func() { _ = space.Release(into.Name()) }()
		return cmp.Or(backup.ReadBase(ctx, into), into.Truncate(base.Size))
	})
	if backupstore.IsDamage(err) && s.FetchBase(ctx, args, progress) == nil {
		s.log.WarnContext(ctx, "took a backup's base from the catalogue", "reason", err)
		return nil
	}
	return err
}

func restoreFile(ctx context.Context, backup *backupstore.Reader, file backupstore.Disk, path string) error {
	into, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(into.Truncate(file.Bytes), backup.ReadFile(ctx, file, into), into.Sync(), into.Close())
}

func restoreDisk(
	ctx context.Context, backup *backupstore.Reader, disk backupstore.Disk, dir layers.Dir, name string, size int64,
) error {
	layer := dir.Layer(layers.Name(name, 0))
	if err := dir.Tool.CreateLayer(ctx, layer.Path, dir.Under(name), size); err != nil {
		return err
	}
	writer, err := dir.Tool.WriteDisk(ctx, layer)
	if err != nil {
		return err
	}
	return cmp.Or(backup.ReadDisk(ctx, disk, restoreTarget{writer}), writer.Close())
}

type restoreTarget struct{ virt.DiskWriter }

func (t restoreTarget) Zero(part backupstore.Extent) error {
	return t.DiskWriter.Zero(virt.Extent(part))
}
