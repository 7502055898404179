package guest

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// StandbyStatus says what a standby holds.
func StandbyStatus(serverID string, c journal.Copy) wire.StandbyStatus {
	return wire.StandbyStatus{
		StandbyRef: wire.StandbyRef{ServerID: serverID, Standby: c.ID},
		At:         c.Point.At, Snapshots: slices.Sorted(maps.Keys(c.Snapshots)), Disks: slices.Sorted(maps.Keys(c.Tops)),
	}
}

// Over returns c as a copy that is built on a standby's layers.
func Over(standby, c journal.Copy) journal.Copy {
	c.Dir, c.Replaces, c.OverStandby, c.Snapshots = standby.Dir, standby.ID, true, standby.Snapshots
	c.Adopted = virt.AdoptedFiles{Base: standby.Adopted.Base, Disks: standby.Adopted.Disks}
	return c
}

// OnlyDisks returns those of some top layers that belong to the named disks.
func OnlyDisks(tops map[string]string, disks []string) map[string]string {
	kept := map[string]string{}
	for _, disk := range disks {
		if top := tops[disk]; top != "" {
			kept[disk] = top
		}
	}
	return kept
}

// SnapshotsFor returns snapshots without the disks that a machine no longer has.
func SnapshotsFor(machine vm.Machine, snapshots map[string]map[string]string) map[string]map[string]string {
	kept, disks := maps.Clone(snapshots), slices.Collect(maps.Keys(machine.Sizes()))
	for id, tops := range kept {
		kept[id] = OnlyDisks(tops, disks)
	}
	return kept
}

// promote gives the new copy the standby's own top layers, so that nothing is left to merge. Both copies hold them
// until the guest may have run.
func (g *Guest) promote(ctx context.Context, args wire.PromoteArgs) error {
	if err := g.CheckFit(ctx, args.Machine); err != nil {
		return err
	}
	c, _ := g.Journal.FindCopy(args.Copy)
	if c.Tops == nil {
		if err := g.createFromStandby(ctx, args); err != nil {
			return err
		}
	}
	c, running, err := g.Load(ctx, args.Copy)
	if err == nil {
		err = g.GrowToMachine(ctx, c, running)
	}
	if err == nil {
		err = g.Activate(ctx, c.ID, !args.StayOff)
	}
	if c, _ = g.Journal.FindCopy(c.ID); err != nil || !c.MayHaveRun {
		return err
	}
	if err = g.useUpStandby(c.ID); err == nil {
		err = g.sweep(&c)
	}
	if err != nil {
		g.log.WarnContext(ctx, "the standby has not been cleared away yet", "server", g.ID, "error", err)
	}
	return nil
}

func (g *Guest) createFromStandby(ctx context.Context, args wire.PromoteArgs) error {
	standby, _ := g.Journal.FindCopy(args.Standby)
	switch {
	case standby.Role != journal.Standby:
		return fault.New(fault.Refused, "the host does not have the server's standby")
	case standby.Point.At.IsZero():
		return fault.New(fault.Refused, "the standby is not whole yet")
	case standby.Machine.Base.SHA256 != args.Machine.Base.SHA256:
		return fault.New(fault.Refused, "the standby is from before the server's disks were replaced")
	}
	for _, disk := range args.Machine.Volumes() {
		if disk.IsLocalVolume() && standby.Tops[disk.Name] == "" {
			return fault.New(fault.Refused, "the standby does not have volume %s", disk.Volume.ID)
		}
	}
	if err := g.dropArrivals(ctx); err != nil {
		return err
	}
	// Once a guest may have written to the layers, no record on another host says how they differ.
	point := journal.Point{At: standby.Point.At}
	if err := g.Journal.UpdateCopy(&standby, func(c *journal.Copy) { c.Point = point }); err != nil {
		return err
	}
	c := Over(standby, journal.Copy{ID: args.Copy, Machine: args.Machine, Point: point})
	// The standby may still have a volume that was detached after its last round.
	tops := OnlyDisks(standby.Tops, slices.Collect(maps.Keys(c.Machine.Sizes())))
	c.Snapshots = SnapshotsFor(c.Machine, c.Snapshots)
	maps.DeleteFunc(c.Snapshots, func(id string, _ map[string]string) bool { return slices.Contains(args.Deleted, id) })
	c, err := g.Journal.AddCopy(c)
	if err != nil {
		return err
	} else if g.UnderQuarantine(standby) { // The guest's writes must not change that disk.
		return g.Files.CreateOver(ctx, c, tops)
	}
	return g.Files.Create(ctx, c, tops)
}

// UnderQuarantine reports whether a copy that was built on a standby has been quarantined, as when this host died
// while it started the guest.
func (g *Guest) UnderQuarantine(standby journal.Copy) bool {
	return slices.ContainsFunc(g.Journal.OthersInDir(standby), func(c journal.Copy) bool {
		return c.Role == journal.Quarantined
	})
}

// dropArrivals deletes what a move from the dead host had brought so far, which may include a waiting QEMU.
func (g *Guest) dropArrivals(ctx context.Context) error {
	for _, c := range g.Journal.Copies() {
		if c.Ticket == "" || c.Role == journal.Quarantined {
			continue
		}
		if c, _ = g.RevokeTicket(c.ID); c.MayHaveRun {
			return fault.New(fault.Conflict, "a live migration has brought the guest to this host already")
		}
		if err := g.Discard(ctx, wire.DiscardArgs{CopyRef: wire.CopyRef{Copy: c.ID}}); err != nil {
			return err
		}
	}
	return nil
}

// useUpStandby forgets the standby on which a copy is built, if there is one, and leaves its files to that copy.
func (g *Guest) useUpStandby(copyID string) error {
	c, _ := g.Journal.FindCopy(copyID)
	if standby, _ := g.Journal.FindCopy(c.Replaces); standby.Role == journal.Standby {
		return g.Files.Forget(standby)
	}
	return nil
}

// ActivateOverStandby is Activate for a copy whose changes may have arrived in layers over a standby's. It merges
// those first, since that is quick while the guest is off, and might copy the whole disk once it runs.
func (g *Guest) ActivateOverStandby(ctx context.Context, copyID string, start bool) error {
	c, _ := g.Journal.FindCopy(copyID)
	if !c.OverStandby {
		return g.Activate(ctx, copyID, start)
	}
	if err := g.useUpStandby(copyID); err != nil {
		return err
	}
	chains, err := g.Files.Mergeable(c)
	if err == nil {
		c, err = g.commitStopped(ctx, c, chains)
	}
	if err == nil {
		err = errors.Join(g.recordTops(&c), g.Files.ReleaseSpace(c))
	}
	if err == nil {
		err = g.Activate(ctx, copyID, start)
	}
	if err != nil {
		return err
	}
	if err := g.sweep(&c); err != nil {
		g.log.WarnContext(ctx, "the merged layers have not been deleted yet", "server", g.ID, "error", err)
	}
	return nil
}

// recordTops stores the top layers of a copy on which no domain is defined.
func (g *Guest) recordTops(c *journal.Copy) error {
	tops := c.Tops
	return g.Journal.UpdateCopy(c, func(c *journal.Copy) { c.Tops = tops })
}
