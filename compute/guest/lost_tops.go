package guest

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt/layers"
)

// If libvirtd dies between QEMU's snapshot and its own record of that, it goes on naming the old top layers while
// the guest writes to the new ones. Only a restart of the guest mends that. Until then nothing else may touch the
// disks, and above all the new layers must not be taken for leftovers. The same goes for the switch that ends a
// merge or a retype.

var errLostTops = fault.New(fault.Conflict,
	"libvirt died while it switched layers, and has lost track of the server's disks; stop and start the server")

// FindLostTops fails if the running guest has such layers, and records them.
func (g *Guest) FindLostTops(ctx context.Context, c journal.Copy) error {
	if len(c.LostTops) > 0 {
		return errLostTops
	}
	dir, found := g.Files.Dir(c), map[string]string{}
	for disk, top := range c.Tops {
		highest, err := dir.Highest(disk)
		if err != nil {
			return err
		}
		name := layers.Name(disk, highest)
		if locked, _ := layers.Locked(dir.Join(name)); locked && name != top {
			if chain, err := dir.Chain(name); err == nil && slices.Contains(chain.Names, top) {
				found[disk] = name
			} else if err := g.requireNotOn(ctx, c, disk, name); err != nil { // It may be a duplicate of the top.
				return err
			}
		}
	}
	if len(found) == 0 {
		return nil
	}
	// QEMU may also have opened the files and got no further.
	if agree, err := g.hypervisor.KnowsTops(ctx, g.ID); err != nil || agree {
		return err
	}
	return cmp.Or(g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.LostTops = found }), error(errLostTops))
}

// requireNotOn fails if the running guest writes to a layer that libvirt does not name as its top, and records that.
func (g *Guest) requireNotOn(ctx context.Context, c journal.Copy, disk, layer string) error {
	path := g.Files.Dir(c).Join(layer)
	if writes, err := g.hypervisor.WritesTo(ctx, g.ID, path); err != nil || !writes {
		return err
	}
	// A libvirtd that has just restarted may have caught up meanwhile.
	if domain, err := g.Inspect(ctx); err != nil || slices.Contains(domain.Files, path) {
		return err
	}
	lost := map[string]string{disk: layer}
	return cmp.Or(g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.LostTops = lost }), error(errLostTops))
}

// recoverLostTops defines a stopped guest on the layers that it last wrote to.
func (g *Guest) recoverLostTops(ctx context.Context, c *journal.Copy) error {
	if err := g.settlePivot(c); err != nil || len(c.LostTops) == 0 {
		return err
	}
	c.Tops = maps.Clone(c.Tops)
	maps.Copy(c.Tops, c.LostTops)
	maps.DeleteFunc(c.Tops, func(_, top string) bool { return top == "" })
	if err := g.define(ctx, *c); err != nil {
		return err
	}
	tops := c.Tops
	return g.Journal.UpdateCopy(c, func(c *journal.Copy) { c.Tops, c.LostTops = tops, nil })
}

func (g *Guest) setPivot(copyID string, pivot journal.Pivot) error {
	if c, _ := g.Journal.FindCopy(copyID); c.Pivot == pivot {
		return nil
	}
	return g.Journal.UpdateCopy(&journal.Copy{ID: copyID}, func(c *journal.Copy) { c.Pivot = pivot })
}

// settlePivot decides whether a guest that has stopped was switched down before, since there is no QEMU left to ask.
// The two layers were level, so the one that was written last has every write.
func (g *Guest) settlePivot(c *journal.Copy) error {
	pivot, dir := c.Pivot, g.Files.Dir(*c)
	if pivot == (journal.Pivot{}) {
		return nil
	}
	disk, _, _ := layers.Parse(pivot.From)
	switched := false
	if c.Tops[disk] == pivot.From && len(c.LostTops) == 0 {
		if locked, _ := layers.Locked(dir.Join(pivot.From)); locked {
			return fault.New(
				fault.Conflict,
				"libvirt has lost track of the guest, which still runs; shut it down from inside",
			)
		}
		upper, upperErr := os.Stat(dir.Join(pivot.From))
		lower, err := os.Stat(dir.Join(pivot.To))
		if err := cmp.Or(upperErr, err); err != nil {
			return err
		}
		switched = lower.ModTime().After(upper.ModTime())
	}
	return g.Journal.UpdateCopy(c, func(c *journal.Copy) {
		if c.Pivot = (journal.Pivot{}); switched {
			c.LostTops = map[string]string{disk: pivot.To}
		}
	})
}
