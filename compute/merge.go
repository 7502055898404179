package compute

import (
	"context"
	"errors"
	"maps"
	"path/filepath"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
)

func (j *job) merge(ctx context.Context, ref wire.CopyRef) error {
	if c, _ := j.findCopy(ref.Copy); c.Borrowed {
		if err := j.updateCopy(&c, func(c *diskCopy) { c.Borrowed = false }); err != nil {
			return err
		}
	}
	return j.fold(ctx, ref.Copy)
}

// fold merges each disk's layers into one overlay. Until a merge has ended only the whole chain is
// valid, so the other layers are deleted last.
func (j *job) fold(ctx context.Context, copyID string) error {
	guest, err := j.guest(ctx)
	if err != nil {
		return err
	}
	c, err := j.requireCopy(copyID)
	if err != nil {
		return err
	}
	if c.Borrowed || len(j.sharing(c)) > 0 {
		return errors.New("another copy still needs the overlay as it is")
	}
	// What another host's copy left goes first, so that a failed merge keeps no more than its layers.
	chains, err := j.sweepAround(c)
	if err != nil {
		return err
	}
	maps.DeleteFunc(chains, func(_ string, chain layers.Chain) bool { return len(chain.Names) == 1 })
	defer func() { _ = space.Release(j.dir(c).Path) }()
	switch {
	case len(chains) == 0:
		return nil
	case guest.Copy == copyID && guest.Suspended:
		return fault.New(fault.Conflict, "a suspended guest's saved memory names its disks' layers; resume it first")
	case guest.Copy == copyID && guest.Running:
		return j.mergeRunning(ctx, c, chains)
	}
	return j.mergeStopped(ctx, c, chains)
}

// sweepAround deletes all in the directory that is not the copy's, and returns the copy's chains.
func (j *job) sweepAround(c diskCopy) (map[string]layers.Chain, error) {
	chains, err := j.chains(c)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(j.recordTops(c, nil), j.dropPulledAdopted(&c, chains)); err != nil {
		return nil, err
	}
	return chains, j.sweep(c)
}

// reloadAndSweep deletes the layers that a merge has made needless.
func (j *job) reloadAndSweep(ctx context.Context, copyID string) error {
	c, _, err := j.load(ctx, copyID)
	if err == nil {
		_, err = j.sweepAround(c)
	}
	return err
}

func (j *job) mergeStopped(ctx context.Context, c diskCopy, chains map[string]layers.Chain) error {
	if err := j.link(ctx, c); err != nil {
		return err
	}
	dir, merged := j.dir(c), c
	merged.Tops = maps.Clone(c.Tops)
	for disk, chain := range chains {
		merged.Tops[disk] = chain.Names[0]
		if _, err := j.reserveForCommit(ctx, dir, chain); err != nil {
			return err
		}
		if err := j.Disks.Commit(ctx, dir.Join(c.Tops[disk]), dir.Join(merged.Tops[disk])); err != nil {
			return err
		}
	}
	if err := j.define(ctx, merged); err != nil {
		return err
	}
	return j.reloadAndSweep(ctx, c.ID)
}

// mergeRunning takes one disk at a time, so that it needs room for only one.
func (j *job) mergeRunning(ctx context.Context, c diskCopy, chains map[string]layers.Chain) error {
	for _, chain := range chains {
		if err := j.commitOrPull(ctx, j.dir(c), chain); err != nil {
			return err
		}
		if err := errors.Join(j.reloadAndSweep(ctx, c.ID), space.Release(j.dir(c).Path)); err != nil {
			return err
		}
	}
	return nil
}

// commitOrPull prefers a commit, which copies only the upper layers. But a commit changes which layer is the
// top, at a moment that another host could not make out after a crash, so a shared directory always gets a pull.
func (j *job) commitOrPull(ctx context.Context, dir layers.Dir, chain layers.Chain) error {
	top := chain.Names[len(chain.Names)-1]
	if !j.mayBeShared && !dir.Pulling() {
		bytes, err := j.reserveForCommit(ctx, dir, chain)
		if err == nil {
			err = j.Hypervisor.MergeLayers(ctx, j.id, dir.Join(top), dir.Join(chain.Names[0]), j.reportMerge(bytes))
		}
		if !errors.Is(err, virt.ErrCannotCommit) && !fault.Is(err, fault.Refused) {
			return err
		}
		j.log.InfoContext(ctx, "merging a disk by a pull", "server", j.id, "reason", err)
	}
	bytes, err := layers.Allocated(chain.Files[:len(chain.Files)-1]...)
	if err != nil {
		return err
	}
	if err := j.reserve(ctx, dir.Path, bytes); err != nil {
		return err
	}
	if err := dir.BeginPull(chain); err != nil {
		return err
	}
	disk, _, _ := layers.Parse(top)
	progress := j.reportMerge(bytes)
	if err := j.Hypervisor.PullLayers(ctx, j.id, dir.Join(top), dir.Under(disk).Path, progress); err != nil {
		return err
	}
	progress(1, 1)
	return dir.EndPull(top)
}

// reserveForCommit holds room for the overlay to grow by all that lies over it, and returns how much that is.
func (j *job) reserveForCommit(ctx context.Context, dir layers.Dir, chain layers.Chain) (int64, error) {
	upper := chain.Files[len(chain.Files)-len(chain.Names)+1:]
	bytes, err := layers.Allocated(upper...)
	if err != nil {
		return 0, err
	}
	if home := filepath.Dir(dir.Join(chain.Names[0])); home != dir.Path { // an adopted overlay lies elsewhere
		return bytes, j.withRoom(ctx, func() error { return j.space.Check(home, bytes) })
	}
	return bytes, j.reserve(ctx, dir.Path, bytes)
}

// reportMerge shows a block job's progress as a share of the bytes that it has to copy. QEMU counts holes too.
func (j *job) reportMerge(bytes int64) virt.Progress {
	before := j.done.Load()
	return func(done, total int64) {
		j.total.Store(before + bytes)
		j.done.Store(before + int64(float64(bytes)*float64(done)/float64(total)))
	}
}

// dropPulledAdopted deletes the file that an adopted disk wrote to, once a pull has left it out of the chain.
// The files under it are left, since others may use them.
func (j *job) dropPulledAdopted(c *diskCopy, chains map[string]layers.Chain) error {
	for disk, files := range c.Adopted.Disks {
		if chain, has := chains[disk]; !has || chain.Names[0] == layers.Name(disk, 0) {
			continue
		}
		if err := durable.Remove(files[len(files)-1].Path); err != nil {
			return err
		}
		if err := j.updateCopy(c, func(c *diskCopy) { delete(c.Adopted.Disks, disk) }); err != nil {
			return err
		}
	}
	return nil
}
