package disks

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt/layers"
)

// Create makes a copy's directory and disks, and then records its top layers. given names the top layers that
// exist already or will arrive from another host; those disks are not made. A volume is never made here.
func (f Files) Create(ctx context.Context, c journal.Copy, given map[string]string) error {
	dir := f.Dir(c)
	if err := os.MkdirAll(dir.Path, 0o711); err != nil {
		return err
	}
	tops := map[string]string{}
	for disk, size := range c.Machine.Sizes() {
		var err error
		tops[disk] = cmp.Or(given[disk], layers.Name(disk, 0))
		switch {
		case given[disk] != "":
		case slices.Contains(c.Machine.LocalVolumes(), disk):
			volume, _ := c.Machine.Disk(disk)
			err = fault.New(fault.Conflict, "the data of volume %s is not on this host", volume.Volume.ID)
		case disk == vm.RootDisk:
			err = dir.Tool.CreateLayer(ctx, dir.Join(tops[disk]), dir.Base, size)
		default:
			err = dir.Tool.CreateEphemeral(ctx, dir.Join(tops[disk]), size)
		}
		if err != nil {
			return err
		}
	}
	if err := errors.Join(f.createAuxFiles(ctx, c), f.InheritAuxFiles(ctx, c, false)); err != nil {
		return err
	}
	// A copy that has a directory of its own is marked there as the guest now, rather than when it starts. That
	// keeps one flushed write out of the time for which a move has the guest off.
	if c.Replaces == "" {
		if err := f.MarkGuest(c); err != nil {
			return err
		}
	}
	if err := f.RecordTops(journal.Copy{ID: c.ID, Dir: c.Dir, Tops: tops, Snapshots: c.Snapshots}, nil); err != nil {
		return err
	}
	if err := errors.Join(durable.Sync(dir.Path), durable.Sync(f.store.Instances)); err != nil {
		return err
	}
	return f.journal.UpdateCopy(&c, func(c *journal.Copy) { c.Tops = tops })
}

// CreateOver makes a copy's disks as empty layers of the new sizes over an older copy's, which stay
// unchanged.
func (f Files) CreateOver(ctx context.Context, c journal.Copy, oldTops map[string]string) error {
	return f.CreateBeside(ctx, c, oldTops, nil)
}

// CreateBeside is CreateOver for a copy that also has the given top layers as they are.
func (f Files) CreateBeside(ctx context.Context, c journal.Copy, oldTops, given map[string]string) (err error) {
	dir := f.Dir(c)
	if err := f.store.Reserve(ctx, dir.Path, 0); err != nil {
		return err
	}
	if c.Planned == nil {
		planned := map[string]string{}
		for disk := range oldTops {
			planned[disk], err = dir.NextName(disk)
			if err != nil {
				return err
			}
		}
		if err := f.journal.UpdateCopy(&c, func(c *journal.Copy) { c.Planned = planned }); err != nil {
			return err
		}
	}
	sizes := c.Machine.Sizes()
	for disk, below := range oldTops {
		if err := dir.Tool.CreateLayer(ctx, dir.Join(c.Planned[disk]), dir.Layer(below), sizes[disk]); err != nil {
			return err
		}
	}
	tops := map[string]string{}
	maps.Copy(tops, given)
	maps.Copy(tops, c.Planned)
	return f.Create(ctx, c, tops)
}

// MarkGuest records in the directory which copy is the guest, so that a host which takes the disks over can
// find it.
func (f Files) MarkGuest(c journal.Copy) error {
	path := f.Dir(c).Join(layers.GuestName)
	if marked, _ := os.ReadFile(path); string(marked) == c.ID {
		return nil
	}
	return durable.WriteFile(path, []byte(c.ID), 0o644)
}
