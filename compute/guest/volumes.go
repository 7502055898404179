package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

var errNoPool = fault.New(fault.Refused, "the host is not set up for rbd volumes")

// VolumeHandlers lists the tasks on the volumes of a server, except the one that copies them.
func (h *Host) VolumeHandlers() []tasks.Handler {
	open := h.ForTask
	return []tasks.Handler{
		tasks.Method(wire.AttachVolume, open, (*Guest).attachVolume, "the host could not attach the volume"),
		tasks.Action(wire.ReleaseVolume, open, (*Guest).releaseVolume, "the host could not detach the volume"),
		tasks.Method(wire.ForgetVolume, open, (*Guest).forgetVolume, "the host could not clear the volume away"),
		tasks.Action(wire.GrowAttachedVolume, open, (*Guest).growVolume, "the host could not grow the volume"),
	}
}

// loadSettled is loadDomain for a change to the list of devices, which the guest's saved memory would not match.
func (g *Guest) loadSettled(ctx context.Context, copyID string) (journal.Copy, virt.Guest, error) {
	c, domain, err := g.loadDomain(ctx, copyID)
	switch {
	case err != nil:
	case domain.Suspended:
		err = errSuspended
	case len(c.LostTops) > 0:
		err = errLostTops
	}
	return c, domain, err
}

// attachVolume records the disk before the guest gets it, so that no sweep takes its file for a leftover.
func (g *Guest) attachVolume(ctx context.Context, args wire.AttachVolumeArgs) (none vm.Hardware, _ error) {
	defer g.host.lockRestraints(g.ID, true)()
	c, domain, err := g.loadSettled(ctx, args.Copy)
	if err != nil {
		return none, err
	}
	disk, known := c.Machine.Disk(args.Disk.Name)
	if !known {
		disk = args.Disk
		if err := g.addDisk(ctx, &c, args); err != nil {
			return none, err
		}
	}
	if domain.ID != "" {
		address, err := g.hypervisor.PlugDisk(ctx, g.definitionOf(c), disk.Name)
		if err != nil {
			return none, err
		}
		disk.Device = address
		if err := g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Machine = c.Machine.WithDisk(disk) }); err != nil {
			return none, err
		}
	}
	return g.pinOf(c.ID)
}

func (g *Guest) addDisk(ctx context.Context, c *journal.Copy, args wire.AttachVolumeArgs) (err error) {
	var top string
	if !args.Disk.IsVolume() {
		return fmt.Errorf("the disk %q is no volume", args.Disk.Name)
	} else if args.Disk.HasLayers() {
		if top, err = g.Files.LinkVolume(ctx, *c, args.Disk.Name, args.From); err != nil {
			return err
		}
	}
	err = g.Journal.UpdateCopy(c, func(c *journal.Copy) {
		c.Machine = c.Machine.WithDisk(args.Disk)
		if top != "" {
			c.Tops[args.Disk.Name] = top
		}
	})
	return cmp.Or(err, g.Files.RecordTops(*c, nil))
}

func (g *Guest) releaseVolume(ctx context.Context, args wire.ReleaseVolumeArgs) error {
	c, _ := g.Journal.FindCopy(args.Copy)
	if disk, known := c.Machine.Disk(args.Disk); known && args.Image != "" && disk.Volume.Image != args.Image {
		return fault.New(
			fault.Conflict,
			"the guest has newer data of volume %s than Ceph; see `ferry doctor`",
			disk.Volume.ID,
		)
	}
	var err error
	if args.Final {
		c, err = g.haltToRelease(ctx, args.CopyRef)
	} else {
		c, err = g.unplug(ctx, args.DiskRef)
	}
	if err != nil || args.To == (wire.VolumeRef{}) {
		return err
	}
	if disk, _ := c.Machine.Disk(args.Disk); disk.Volume.ID != args.To.ID || !disk.HasLayers() {
		return fault.New(fault.Conflict, "the server's host does not have volume %s; see `ferry doctor`", args.To.ID)
	}
	return g.Files.ExtractVolume(ctx, c, args.Disk, args.To, g.Progress)
}

// haltToRelease returns the copy with the layers that its guest last wrote to.
func (g *Guest) haltToRelease(ctx context.Context, ref wire.CopyRef) (journal.Copy, error) {
	c, running, err := g.Load(ctx, ref.Copy)
	if _, known := g.Journal.FindCopy(ref.Copy); !known {
		return c, nil
	} else if err != nil {
		return c, g.killIfHung(ctx, err)
	} else if running {
		_ = g.FindLostTops(ctx, c) // What it finds is in the journal.
	}
	if err := g.halt(ctx, ref); err != nil {
		return c, err
	}
	if c, _, err = g.Load(ctx, ref.Copy); err == nil {
		err = g.recoverLostTops(ctx, &c)
	}
	return c, err
}

// unplug takes a disk from the domain, and leaves it in the copy.
func (g *Guest) unplug(ctx context.Context, ref wire.DiskRef) (journal.Copy, error) {
	defer g.host.lockRestraints(g.ID, true)()
	c, domain, err := g.loadSettled(ctx, ref.Copy)
	disk, known := c.Machine.Disk(ref.Disk)
	switch {
	case err != nil || !known || domain.ID == "":
		return c, err
	case !disk.IsVolume() || disk.Name == vm.RootDisk:
		return c, fault.New(fault.Invalid, "the %s disk cannot be detached", disk.Name)
	case domain.Running:
		if err := g.FindLostTops(ctx, c); err != nil {
			return c, err
		}
	}
	err = g.noteUnplug(&c, disk.Name, g.hypervisor.UnplugDisk(ctx, g.ID, disk))
	if errors.Is(err, virt.ErrNotReleased) {
		return c, fault.New(fault.Conflict, "%v, so it stays attached. Unmount it in the guest, or stop the server", err)
	}
	return c, err
}

func (g *Guest) forgetVolume(ctx context.Context, ref wire.DiskRef) (result wire.ForgetVolumeResult, _ error) {
	c, known := g.Journal.FindCopy(ref.Copy)
	if !known {
		return result, nil
	}
	var err error
	if _, has := c.Machine.Disk(ref.Disk); has {
		if c, err = g.unplug(ctx, ref); err == nil {
			err = g.Journal.UpdateCopy(&c, func(c *journal.Copy) { dropDisk(c, ref.Disk) })
		}
	}
	if err != nil {
		return result, err
	}
	if err := errors.Join(g.Files.RecordTops(c, nil), g.Files.RemoveLayers(c, ref.Disk)); err != nil {
		return result, err
	}
	// Another disk's damage must not keep this one from leaving. The doctor reports it.
	result.Snapshots, _ = g.Files.SnapshotUsage(c)
	return result, nil
}

// dropDisk takes a disk out of a copy and its snapshots, whose maps other copies may share.
func dropDisk(c *journal.Copy, disk string) {
	c.Machine = c.Machine.WithoutDisk(disk)
	delete(c.Tops, disk)
	for id, tops := range c.Snapshots {
		c.Snapshots[id] = maps.Clone(tops)
		delete(c.Snapshots[id], disk)
	}
}

func (g *Guest) growVolume(ctx context.Context, args wire.GrowAttachedArgs) error {
	c, domain, err := g.loadSettled(ctx, args.Copy)
	disk, _ := c.Machine.Disk(args.Disk)
	if err != nil || !disk.IsVolume() {
		return cmp.Or(err, fmt.Errorf("the server has no volume %q", args.Disk))
	}
	disk.Bytes = max(disk.Bytes, args.Bytes)
	c.Machine = c.Machine.WithDisk(disk)
	switch {
	case !disk.IsRemote():
		err = g.GrowToMachine(ctx, c, domain.Running)
	case g.host.Pool == nil:
		err = errNoPool
	case domain.Running:
		err = g.hypervisor.GrowRemoteDisk(ctx, g.ID, disk)
	default:
		err = g.host.Pool.Grow(ctx, disk.Volume.Image, disk.Bytes)
	}
	if err != nil {
		return err
	}
	return g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Machine = c.Machine.WithDisk(disk) })
}

// RequireVolumesIn refuses to replace a copy by one that lacks any of its local volumes. That is so after a forced
// detach, when the copy has the volume's only data.
func RequireVolumesIn(c journal.Copy, sizes map[string]int64) error {
	for _, disk := range c.Machine.Volumes() {
		if disk.HasLayers() && sizes[disk.Name] == 0 {
			return fault.New(fault.Conflict, "the server's host still has the data of volume %s, which is no longer "+
				"attached; an administrator has to run `ferry doctor --repair`", disk.Volume.ID)
		}
	}
	return nil
}
