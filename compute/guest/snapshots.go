package guest

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// SnapshotHandlers lists the tasks on snapshots.
func (h *Host) SnapshotHandlers() []tasks.Handler {
	open := h.ForTask
	return []tasks.Handler{
		tasks.Method(wire.TakeSnapshot, open, (*Guest).takeSnapshot, "the host could not take the snapshot"),
		tasks.Method(wire.DeleteSnapshot, open, (*Guest).deleteSnapshot, "the host could not delete the snapshot").Yields(),
		tasks.Method(wire.Rollback, open, (*Guest).rollback, "the host could not go back to the snapshot"),
		tasks.Method(wire.UndoRollback, open, (*Guest).undoRollback, "the host could not undo the rollback"),
	}
}

// MeasureSnapshot says what a copy's snapshots would take with one more.
func (h *Host) MeasureSnapshot(_ context.Context, query wire.CopyQuery) (int64, error) {
	g := h.Guest(query.ServerID)
	c, err := g.Journal.RequireCopy(query.Copy)
	if err != nil {
		return 0, err
	}
	return g.Files.Allocated(c)
}

// hold records a snapshot on a copy's top layers, before new ones are put over them. taken is true if an earlier
// attempt has done both.
func (g *Guest) hold(ctx context.Context, c *journal.Copy, snapshot string) (taken bool, _ error) {
	if len(c.Tops) == 0 {
		return false, fault.New(fault.Conflict, "all of the server's disks lie in Ceph; take snapshots of its volumes")
	}
	if held, known := c.Snapshots[snapshot]; known && !maps.Equal(held, c.Tops) {
		return true, nil
	}
	if c.Role != journal.Active || c.Borrowed || len(g.Journal.OthersInDir(*c)) > 0 {
		return false, fault.New(fault.Conflict, "a move of the server has not been cleared up on its host yet")
	}
	// An unfinished pull still has to write to the top layer.
	if g.Files.Dir(*c).Pulling() {
		return false, fault.New(
			fault.Conflict,
			"a merge of the server's disk is unfinished; `ferry doctor --repair` ends it",
		)
	}
	if err := g.host.Store.CheckSpace(ctx, g.Files.Dir(*c).Path, 0); err != nil {
		return false, err
	}
	return false, g.Journal.UpdateCopy(c, func(c *journal.Copy) {
		if c.Snapshots == nil {
			c.Snapshots = map[string]map[string]string{}
		}
		c.Snapshots[snapshot] = maps.Clone(c.Tops)
	})
}

func (g *Guest) takeSnapshot(ctx context.Context, args wire.SnapshotArgs) (result wire.SnapshotResult, _ error) {
	c, domain, err := g.loadDomain(ctx, args.Copy)
	if err != nil {
		return result, err
	}
	taken, err := g.hold(ctx, &c, args.Snapshot)
	result.Consistency = cloud.GuestStopped
	switch {
	case err != nil:
	case domain.Suspended:
		err = errSuspended
	case domain.Running:
		result.Consistency, result.WhyNotFrozen = cloud.AsAfterCrash, "the host's agent restarted, and cannot tell"
		err = g.restrain(ctx, c.ID, func() (err error) {
			if !taken {
				result.WhyNotFrozen, err = g.whileFrozen(ctx, c.ID, false, func() error { return g.SnapshotDisks(ctx, c) })
			}
			return err
		})
		if result.WhyNotFrozen == "" {
			result.Consistency = cloud.FrozenByAgent
		}
	case !taken:
		err = g.branch(ctx, c, c.Tops)
	}
	if err == nil {
		result.Usage, err = g.recordSnapshots(ctx, c.ID)
	}
	return result, err
}

// branch gives a stopped guest new top layers over those named in below.
func (g *Guest) branch(ctx context.Context, c journal.Copy, below map[string]string) error {
	if err := g.Files.LinkSnapshots(ctx, c); err != nil {
		return err
	}
	dir, next := g.Files.Dir(c), c
	next.Tops = map[string]string{}
	for disk, top := range c.Tops {
		// A disk never shrinks, and one that was added since the snapshot stays as it is.
		lower := dir.Layer(cmp.Or(below[disk], top))
		size, err := dir.Size(top)
		name, nameErr := dir.NextName(disk)
		if err := cmp.Or(err, nameErr); err != nil {
			return err
		}
		if err := dir.Tool.CreateLayer(ctx, dir.Join(name), lower, size); err != nil {
			return err
		}
		if err := dir.Tool.InheritCheckpoints(ctx, dir.Join(name), lower); err != nil {
			return err
		}
		// A standby may have gone on to a later snapshot, whose writes the older one's checkpoint has not marked.
		if lower != dir.Layer(top) {
			if err := dir.Tool.Track(ctx, dir.Layer(name), virt.NoStandby); err != nil {
				return err
			}
		}
		next.Tops[disk] = name
	}
	if err := errors.Join(durable.Sync(dir.Path), g.Files.RecordTops(c, next.Tops)); err != nil {
		return err
	}
	return g.redefine(ctx, next)
}

// recordSnapshots brings the journal and the directory's own record up to date, and measures the snapshots.
func (g *Guest) recordSnapshots(ctx context.Context, copyID string) (wire.SnapshotUsage, error) {
	// The sweep also deletes the layers of an attempt that was cut short.
	if err := g.reopenAndSweep(ctx, copyID, nil); err != nil {
		return wire.SnapshotUsage{}, err
	}
	c, _ := g.Journal.FindCopy(copyID)
	return g.Files.SnapshotUsage(c)
}

// deleteSnapshot succeeds once the snapshot is gone, even if its layers could not be merged.
func (g *Guest) deleteSnapshot(ctx context.Context, args wire.SnapshotArgs) (result wire.SnapshotResult, _ error) {
	c, err := g.Journal.RequireCopy(args.Copy)
	if err == nil {
		err = g.Journal.UpdateCopy(&c, func(c *journal.Copy) { delete(c.Snapshots, args.Snapshot) })
	}
	if err != nil {
		return result, err
	}
	err = g.MergeLayers(ctx, c.ID)
	if ctx.Err() != nil || fault.Is(err, fault.Unavailable) {
		return result, cmp.Or(err, ctx.Err())
	} else if err != nil {
		result.Unmerged = fault.From(err)
	}
	c, _ = g.Journal.FindCopy(c.ID)
	// Another snapshot's damage must not keep this one from being deleted. The doctor reports it.
	if result.Usage, err = g.Files.SnapshotUsage(c); err != nil {
		result.Unmerged = fault.From(err)
	}
	return result, nil
}

var errStarted = fault.New(fault.Conflict, "the guest was started outside Ferry in the middle of its rollback")

func (g *Guest) rollback(ctx context.Context, args wire.RollbackArgs) (result wire.SnapshotResult, _ error) {
	c, running, err := g.Load(ctx, args.Copy)
	target, known := c.Snapshots[args.To]
	switch {
	case err != nil:
		return result, err
	case running:
		return result, errStarted
	case !known:
		return result, fault.New(fault.Conflict, "the host does not have the snapshot; see `ferry doctor`")
	}
	taken, err := g.hold(ctx, &c, args.Snapshot)
	if err == nil && !taken {
		err = g.branch(ctx, c, target)
	}
	if err == nil {
		result.Consistency = cloud.GuestStopped
		result.Usage, err = g.recordSnapshots(ctx, c.ID)
	}
	return result, err
}

func (g *Guest) undoRollback(ctx context.Context, args wire.SnapshotArgs) (wire.SnapshotResult, error) {
	c, running, err := g.Load(ctx, args.Copy)
	if held, known := c.Snapshots[args.Snapshot]; err == nil && known && !maps.Equal(held, c.Tops) {
		if running {
			return wire.SnapshotResult{}, errStarted
		}
		c.Tops = held
		err = g.redefine(ctx, c)
	}
	if err == nil {
		_, err = g.Inspect(ctx)
	}
	if err != nil {
		return wire.SnapshotResult{}, err
	}
	return g.deleteSnapshot(ctx, args)
}
