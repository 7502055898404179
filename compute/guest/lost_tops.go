package guest

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt/layers"
)

// If libvirtd dies between QEMU's snapshot and its own record of that, it goes on naming the old top layers while
// the guest writes to the new ones. Only a restart of the guest mends that. Until then nothing else may touch the
// disks, and above all the new layers must not be taken for leftovers. The same goes for the switch of a retype.

var errLostTops = fault.New(fault.Conflict,
	"libvirt died during a snapshot or a retype and has lost track of the server's disks; stop and start the server")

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

// recoverLostTops defines a stopped guest on the layers that it last wrote to.
func (g *Guest) recoverLostTops(ctx context.Context, c *journal.Copy) error {
	if len(c.LostTops) == 0 {
		return nil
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
