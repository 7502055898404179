package guest

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
)

// merge makes a copy the owner of its directory, and merges its layers.
func (g *Guest) merge(ctx context.Context, ref wire.CopyRef) error {
	if c, _ := g.Journal.FindCopy(ref.Copy); c.Borrowed {
		if err := g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Borrowed = false }); err != nil {
			return err
		}
	}
	if err := g.useUpStandby(ref.Copy); err != nil {
		return err
	}
	return g.MergeLayers(ctx, ref.Copy)
}

// MergeLayers merges the layers that no holder needs as they are. Until a merge has ended only the whole chain is
// valid, so the merged layers are deleted last.
func (g *Guest) MergeLayers(ctx context.Context, copyID string) error {
	c, _, err := g.Load(ctx, copyID)
	if err != nil {
		return err
	}
	if c.Borrowed || len(g.Journal.OthersInDir(c)) > 0 {
		return errors.New("another copy still needs the overlay as it is")
	}
	defer func() { _ = space.Release(g.Files.Dir(c).Path) }()
	// Files left by another host's copy are deleted first, so that they are gone even if the merge fails.
	if err := g.reopenAndSweep(ctx, copyID, nil); err != nil {
		return err
	}
	if err := g.mergeTops(ctx, copyID); err != nil {
		return err
	}
	return g.mergeUnheld(ctx, copyID)
}

var errSuspended = fault.New(
	fault.Conflict,
	"a suspended guest's saved memory names its disks' layers; resume it first",
)

// mergeTops merges the layers of each disk that lie above all those which other holders need.
func (g *Guest) mergeTops(ctx context.Context, copyID string) error {
	c, domain, err := g.loadDomain(ctx, copyID)
	if err != nil {
		return err
	}
	chains, err := g.Files.Mergeable(c)
	switch {
	case err != nil || len(chains) == 0:
		return err
	case domain.Suspended:
		return errSuspended
	case domain.Running:
		return g.mergeRunning(ctx, c, chains)
	}
	return g.mergeStopped(ctx, c, chains)
}

// loadDomain is Load with the domain, which is the zero Guest unless it is defined on the copy.
func (g *Guest) loadDomain(ctx context.Context, copyID string) (journal.Copy, virt.Guest, error) {
	domain, err := g.Inspect(ctx)
	if err != nil {
		return journal.Copy{}, domain, err
	} else if domain.Copy != copyID {
		domain = virt.Guest{}
	}
	c, err := g.Journal.RequireCopy(copyID)
	return c, domain, err
}

// sweep deletes the layers in a copy's directory that nothing needs.
func (g *Guest) sweep(c *journal.Copy) error {
	if err := errors.Join(g.Files.RecordTops(*c, nil), g.Files.RemovePulledAdopted(c)); err != nil {
		return err
	}
	return g.Files.Sweep(*c)
}

// sweepMerged learns a copy's new top layers from the hypervisor, and deletes the layers that were merged.
func (g *Guest) sweepMerged(ctx context.Context, copyID string) error {
	c, _, err := g.Load(ctx, copyID)
	if err != nil {
		return err
	}
	return g.sweep(&c)
}

func (g *Guest) mergeStopped(ctx context.Context, c journal.Copy, chains disks.Chains) error {
	merged, err := g.commitStopped(ctx, c, chains)
	if err != nil {
		return err
	}
	if err := g.redefine(ctx, merged); err != nil {
		return err
	}
	return g.sweepMerged(ctx, c.ID)
}

// commitStopped returns the copy with the top layers that it may have from now on.
func (g *Guest) commitStopped(ctx context.Context, c journal.Copy, chains disks.Chains) (journal.Copy, error) {
	if err := g.Files.Link(ctx, c); err != nil {
		return c, err
	}
	dir := g.Files.Dir(c)
	c.Tops = maps.Clone(c.Tops)
	for disk, chain := range chains {
		c.Tops[disk] = chain.Names[0]
		if _, err := g.reserveForCommit(ctx, dir, chain); err != nil {
			return c, err
		}
		if err := dir.Tool.Commit(ctx, dir.Join(chain.Top()), dir.Join(chain.Names[0])); err != nil {
			return c, err
		}
	}
	return c, nil
}

// mergeRunning merges one disk at a time, so that it needs free space for only one.
func (g *Guest) mergeRunning(ctx context.Context, c journal.Copy, chains disks.Chains) error {
	dir := g.Files.Dir(c)
	for disk, chain := range chains {
		// An earlier attempt may have switched the guest down unnoticed. Its old top would then hide newer writes.
		err := g.requireNotOn(ctx, c, disk, chain.Names[0])
		if err == nil {
			err = g.commitOrPull(ctx, c, chain)
		}
		if err != nil {
			return cmp.Or(g.requireNotOn(ctx, c, disk, chain.Names[0]), err)
		}
		if err := errors.Join(g.sweepMerged(ctx, c.ID), space.Release(dir.Path)); err != nil {
			return err
		}
	}
	return nil
}

// commitOrPull prefers a block commit, which copies only the upper layers. But a commit changes which layer
// is the top, and after a crash another host could not tell whether that had happened. So a directory that
// may be shared always gets a block pull.
func (g *Guest) commitOrPull(ctx context.Context, c journal.Copy, chain layers.Chain) error {
	dir := g.Files.Dir(c)
	store, top := g.host.Store, dir.Join(chain.Top())
	if err := g.setPivot(c.ID, journal.Pivot{}); err != nil {
		return err
	}
	if !store.MayBeShared && !dir.Pulling() {
		bytes, err := g.reserveForCommit(ctx, dir, chain)
		if err == nil {
			note := func() error { return g.setPivot(c.ID, journal.Pivot{From: chain.Top(), To: chain.Names[0]}) }
			err = g.hypervisor.MergeLayers(ctx, g.ID, top, dir.Join(chain.Names[0]), note, g.reportMerge(bytes))
		}
		if err == nil {
			return g.setPivot(c.ID, journal.Pivot{})
		}
		if !errors.Is(err, virt.ErrCannotCommit) && !fault.Is(err, fault.Refused) {
			return err
		}
		g.log.InfoContext(ctx, "merging a disk by a pull", "server", g.ID, "reason", err)
	}
	bytes, err := layers.Allocated(chain.Files[:len(chain.Files)-1]...)
	if err != nil {
		return err
	}
	if err := store.Reserve(ctx, dir.Path, bytes); err != nil {
		return err
	}
	if err := dir.BeginPull(chain); err != nil {
		return err
	}
	progress := g.reportMerge(bytes)
	if err := g.hypervisor.PullLayers(ctx, g.ID, top, chain.Backing.Path, progress); err != nil {
		return err
	}
	progress(1, 1)
	return dir.EndPull(chain)
}

// reserveForCommit reserves space for the chain's lowest layer to grow by the size of all the layers above
// it, and returns that size.
func (g *Guest) reserveForCommit(ctx context.Context, dir layers.Dir, chain layers.Chain) (int64, error) {
	bytes, err := layers.Allocated(chain.Above(chain.Names[:1]).Files...)
	if err != nil {
		return 0, err
	}
	if home := filepath.Dir(dir.Join(chain.Names[0])); home != dir.Path { // An adopted overlay lies elsewhere.
		return bytes, g.host.Store.CheckSpace(ctx, home, bytes)
	}
	return bytes, g.host.Store.Reserve(ctx, dir.Path, bytes)
}

// reportMerge scales a block job's progress to the bytes that it has to copy, because QEMU counts holes too.
func (g *Guest) reportMerge(bytes int64) virt.Progress {
	before := g.Progress.Done.Load()
	return func(done, total int64) {
		g.Progress.Total.Store(before + bytes)
		g.Progress.Done.Store(before + int64(float64(bytes)*float64(done)/float64(total)))
	}
}

// SnapshotDisks makes a running guest write to new layers over all its disks, at one instant. The layers
// below stop changing.
func (g *Guest) SnapshotDisks(ctx context.Context, c journal.Copy) error {
	if err := g.FindLostTops(ctx, c); err != nil || len(c.Tops) == 0 {
		return err
	}
	dir := g.Files.Dir(c)
	over, next := map[string]string{}, map[string]string{}
	for disk, top := range c.Tops {
		name, err := dir.NextName(disk)
		if err != nil {
			return err
		}
		over[dir.Join(top)], next[disk] = dir.Join(name), name
	}
	if err := g.Files.RecordTops(c, next); err != nil {
		return err
	}
	return g.hypervisor.SnapshotDisks(ctx, g.ID, over)
}
