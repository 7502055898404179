package backupstore

import (
	"cmp"
	"context"
	"io"
	"iter"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// Source is a disk that does not change while it is read. It must be safe for concurrent use.
type Source struct {
	io.ReaderAt
	Size int64
	// Data yields the parts that may hold anything but zeros.
	Data iter.Seq2[Extent, error]
	// Changed yields the parts that may differ from the parent's. It is nil if they are not known.
	Changed iter.Seq2[Extent, error]
	// OpenBase is nil for a disk that is not on the machine's base. It is called at most once, and only if the
	// disk is to be compared with the base.
	OpenBase func() (Source, error)
}

// Writer makes one backup. Call AddBase, AddDisk and AddFile as needed, one at a time, then Commit, and always Close.
type Writer struct {
	*session
	manifest Manifest
	// parent is the zero Manifest if there is none that fits.
	parent  Manifest
	lock    lock
	release func()
	meter   meter

	packs, read, stored atomic.Int64
}

// Begin starts a backup, and ends any earlier attempt at it. If the store has that backup already, Begin returns its
// manifest and no writer.
func (s *Store) Begin(
	ctx context.Context, args wire.BackupArgs, machine vm.Machine, progress Progress,
) (_ *Writer, existing Manifest, err error) {
	m := Manifest{
		ID: args.ID, Run: args.ID + "." + nonce(), Description: args.Description,
		Machine: machine.WithSeed(func(seed *vm.Seed) { seed.AdminPass = "" }),
	}
	if err := m.validate(); err != nil {
		return nil, existing, fault.New(fault.Invalid, "the backup cannot be made: %s", err)
	}
	c, err := s.open(ctx)
	if err == nil {
		err = c.breakLocks(ctx, m.ID)
	}
	if err != nil {
		return nil, existing, err
	}
	if existing, err = c.readManifest(ctx, m.ID); err == nil {
		return nil, existing, c.flush(ctx, backupsFolder)
	} else if !fault.Is(err, fault.NotFound) {
		return nil, existing, err
	}
	w := &Writer{session: c, manifest: m, lock: lockFor(forWriting, &m), meter: meter{report: progress}}
	// The parent is read under the lock, so that its blocks stay even if it is deleted meanwhile.
	if w.release, err = c.hold(ctx, w.lock); err == nil {
		err = w.readParent(ctx, args.Parent)
	}
	if err != nil {
		w.Close()
		return nil, existing, err
	}
	return w, existing, nil
}

func (w *Writer) readParent(ctx context.Context, id string) error {
	if id == "" {
		w.notIncremental("the server has no earlier backup")
		return nil
	}
	parent, err := w.readManifest(ctx, id)
	switch {
	case fault.Is(err, fault.NotFound):
		w.notIncremental("the previous backup is no longer in the store")
	case IsDamage(err):
		w.notIncremental(parentDamaged)
	case err != nil:
		return err
	case parent.Description.ServerID != w.manifest.Description.ServerID:
		w.notIncremental("the previous backup is of another server")
	case parent.Machine.Base.SHA256 != w.manifest.Machine.Base.SHA256:
		w.notIncremental("the server has had another image since the previous backup")
	default:
		w.parent, w.manifest.Parent = parent, id
	}
	return nil
}

const parentDamaged = "the previous backup is damaged"

// notIncremental keeps the first reason.
func (w *Writer) notIncremental(why string) {
	w.manifest.Result.WhyFull = cmp.Or(w.manifest.Result.WhyFull, why)
}

// Checkpoints names this backup's instant, and the parent's, to which Source.Changed must refer. Each attempt has a
// name of its own, so that one attempt's checkpoint is never taken for that of another's manifest.
func (w *Writer) Checkpoints() (this, parent string) { return w.manifest.Run, w.parent.Run }

// AddDisk stores a disk.
func (w *Writer) AddDisk(ctx context.Context, name string, source Source) error {
	if before, found := w.parent.find(diskKind, name); !found || before.Bytes > source.Size {
		w.notIncremental("the disk " + name + " is not in the previous backup")
	} else if source.Changed == nil {
		w.notIncremental("the changes to the disk " + name + " since the previous backup are not known")
	}
	return w.add(ctx, diskKind, name, source)
}

// AddFile stores an auxiliary file. All of it is read, and what differs from the parent's is sent.
func (w *Writer) AddFile(ctx context.Context, role string, content io.ReaderAt, size int64) error {
	all := func(yield func(Extent, error) bool) { yield(Extent{0, size}, nil) }
	return w.add(ctx, fileKind, role, Source{ReaderAt: content, Size: size, Data: all})
}

// Commit writes the manifest, which makes the backup exist.
func (w *Writer) Commit(ctx context.Context, at time.Time, frozen bool) (wire.BackupResult, error) {
	result := &w.manifest.Result
	result.At, result.Frozen, result.Incremental = at.UTC(), frozen, result.WhyFull == ""
	result.BytesRead, result.BytesStored = w.read.Load(), w.stored.Load()
	result.DataBytes = w.manifest.PackedBytes()
	if err := cmp.Or(w.manifest.validate(), w.requireLock(ctx, w.lock)); err != nil {
		return *result, err
	}
	if err := w.writeManifest(ctx, &w.manifest); err != nil {
		return *result, err
	}
	// Collect breaks a lock before it looks for manifests. So it has seen this one, or the lock is gone by now.
	err := w.requireLock(ctx, w.lock)
	if fault.Is(err, fault.Conflict) {
		if stored, _ := w.readManifest(ctx, w.manifest.ID); stored.Run == w.manifest.Run {
			_ = w.remove(ctx, manifestKey(w.manifest.ID)) // The conductor deletes a failed backup too.
		}
	}
	return *result, err
}

// Close releases the lock. Collect removes what a backup that was not committed has written.
func (w *Writer) Close() { w.release() }
