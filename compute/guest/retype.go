package guest

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// A running guest is paused from before its switch until that is in the journal and in its definition. So after any
// crash, either both places have all its writes, or the journal names the one that has.

// RetypeHandlers lists the tasks that move a server's volume to another backend.
func (h *Host) RetypeHandlers() []tasks.Handler {
	open := h.ForTask
	return []tasks.Handler{
		tasks.Action(wire.MirrorVolume, open, (*Guest).mirrorVolume, "the host could not copy the volume"),
		tasks.Action(wire.SwitchVolume, open, (*Guest).switchVolume, "the host could not switch to the copy").
			WaitsOutOutage(),
		tasks.Action(wire.EndRetype, open, (*Guest).endRetype, "the host could not clear the old disk away"),
	}
}

// retyped returns a copy as it is once its retype has been switched.
func retyped(c journal.Copy) journal.Copy {
	disk, _ := c.Machine.Disk(c.Retype.Disk)
	disk.Volume = c.Retype.To
	c.Machine, c.Tops = c.Machine.WithDisk(disk), maps.Clone(c.Tops)
	if disk.IsRemote() {
		delete(c.Tops, disk.Name)
	} else {
		c.Tops[disk.Name] = layers.Name(disk.Name, 0)
	}
	return c
}

func isSwitched(c journal.Copy) bool {
	disk, _ := c.Machine.Disk(c.Retype.Disk)
	return disk.IsVolume() && disk.Volume == c.Retype.To
}

func (g *Guest) updateRetype(c *journal.Copy, change func(*journal.Retype)) error {
	return g.Journal.UpdateCopy(c, func(c *journal.Copy) { change(&c.Retype) })
}

// mirrorVolume starts from nothing each time, since it cannot know what an earlier attempt has copied.
func (g *Guest) mirrorVolume(ctx context.Context, args wire.MirrorVolumeArgs) error {
	if err := g.endRetype(ctx, args.DiskRef); err != nil {
		return err
	}
	c, domain, err := g.loadSettled(ctx, args.Copy)
	if err == nil {
		err = g.requireRetypable(ctx, c, args)
	}
	if err == nil {
		err = g.updateRetype(&c, func(r *journal.Retype) { *r = journal.Retype{Disk: args.Disk, To: args.To} })
	}
	if err != nil {
		return err
	} else if !domain.Running {
		return g.copyStopped(ctx, c)
	}
	if err := cmp.Or(g.FindLostTops(ctx, c), g.makeTarget(ctx, c)); err != nil {
		return err
	}
	return g.hypervisor.MirrorDisk(ctx, g.definitionOf(retyped(c)), args.Disk, func(done, total int64) {
		g.Progress.Done.Store(done)
		g.Progress.Total.Store(total)
	})
}

func (g *Guest) requireRetypable(ctx context.Context, c journal.Copy, args wire.MirrorVolumeArgs) error {
	disk, _ := c.Machine.Disk(args.Disk)
	switch {
	case g.host.Pool == nil:
		return errNoPool
	case c.Role != journal.Active || disk.Volume.ID != args.To.ID || disk.Volume.Backend == args.To.Backend:
		return fault.New(fault.Conflict, "the server's host does not have the volume as it should; see `ferry doctor`")
	case slices.Contains(c.Unplugging, disk.Name):
		return fault.New(fault.Conflict, "the guest was asked to release the volume, and may yet; restart the server")
	}
	for _, layer := range g.Journal.HeldByOthers(c) {
		if of, _, _ := layers.Parse(layer.Name); of == disk.Name {
			return fault.New(fault.Conflict, "a %s of the server holds the volume's files", layer.Holders[0].Kind)
		}
	}
	return g.RequireUnchanged(ctx, c)
}

// makeTarget makes the empty disk into which a running guest's volume is mirrored.
func (g *Guest) makeTarget(ctx context.Context, c journal.Copy) error {
	old, _ := c.Machine.Disk(c.Retype.Disk)
	if !old.IsRemote() {
		return disks.WriteImage(ctx, g.host.Pool, c.Retype.To.Image, old.Bytes, nil, g.Progress)
	}
	reader, err := g.host.Pool.Read(ctx, old.Volume.Image)
	if err != nil {
		return err
	}
	needed, err := disks.DataBytes(ctx, reader)
	dir := g.Files.Dir(c)
	if err := cmp.Or(err, reader.Close(), g.host.Store.CheckSpace(ctx, dir.Path, needed)); err != nil {
		return err
	}
	err = dir.Tool.CreateLayer(ctx, dir.Join(retyped(c).Tops[old.Name]), virt.File{}, reader.Size())
	return cmp.Or(err, durable.Sync(dir.Path))
}

func (g *Guest) copyStopped(ctx context.Context, c journal.Copy) (err error) {
	old, _ := c.Machine.Disk(c.Retype.Disk)
	dir := g.Files.Dir(c)
	var reader virt.DiskReader
	if old.IsRemote() {
		reader, err = g.host.Pool.Read(ctx, old.Volume.Image)
	} else if err = g.Files.Link(ctx, c); err == nil {
		reader, err = dir.Tool.OpenDisk(ctx, dir.Layer(c.Tops[old.Name]), "")
	}
	if err != nil {
		return err
	}
	if old.IsRemote() {
		err = g.host.Store.FillVolume(ctx, dir.Layer(retyped(c).Tops[old.Name]), reader.Size(), reader, g.Progress)
		err = errors.Join(err, g.Files.ReleaseSpace(c), durable.Sync(dir.Path))
	} else {
		err = disks.WriteImage(ctx, g.host.Pool, c.Retype.To.Image, old.Bytes, reader, g.Progress)
	}
	if err := cmp.Or(err, reader.Close()); err != nil {
		return err
	}
	return g.updateRetype(&c, func(r *journal.Retype) { r.Copied = true })
}

// switchVolume fails for good only once it knows that the guest is on the old place.
func (g *Guest) switchVolume(ctx context.Context, ref wire.DiskRef) error {
	defer g.host.lockRestraints(g.ID, true)()
	c, domain, err := g.loadDomain(ctx, ref.Copy)
	switch {
	case err != nil:
		return outcomeUnknown(err)
	case c.Retype.Disk != ref.Disk:
		return fault.New(fault.Conflict, "the volume has not been copied")
	case isSwitched(c):
	case domain.Running:
		err = g.switchRunning(ctx, c, domain.Paused)
	case c.Retype.Copied:
		err = g.recordSwitch(&c, false)
	}
	switched, settleErr := g.settleRetype(context.WithoutCancel(ctx), ref.Copy)
	if switched || settleErr != nil {
		return outcomeUnknown(settleErr)
	} else if fault.Is(err, fault.Unavailable) { // The mirror has ended, so another try would be no use.
		return fault.Hide(fault.Conflict, "the hypervisor did not answer during the switch", err)
	}
	return cmp.Or(err, error(fault.New(fault.Conflict, "the guest stopped while its volume was being copied")))
}

func outcomeUnknown(err error) error {
	if err == nil || fault.Is(err, fault.Unavailable) {
		return err
	}
	return fault.Hide(fault.Unavailable, "the host cannot finish the switch yet", err)
}

func (g *Guest) switchRunning(ctx context.Context, c journal.Copy, paused bool) error {
	if !paused {
		if err := g.updateRetype(&c, func(r *journal.Retype) { r.Paused = true }); err != nil {
			return err
		}
		if err := g.hypervisor.Pause(ctx, g.ID); err != nil {
			return err
		}
	}
	return g.hypervisor.SwitchDisk(ctx, g.definitionOf(retyped(c)), c.Retype.Disk)
}

// recordSwitch also keeps every other task from the disks, if the hypervisor's daemon has not noticed the switch.
func (g *Guest) recordSwitch(c *journal.Copy, unnoticed bool) error {
	return g.Journal.UpdateCopy(c, func(c *journal.Copy) {
		if *c = retyped(*c); unnoticed {
			c.LostTops = map[string]string{c.Retype.Disk: c.Tops[c.Retype.Disk]}
		}
	})
}

// settleRetype ends any mirror, makes the journal and the definition name the place that the guest is on, and lets
// the guest run. The caller holds the lock of the restraints.
func (g *Guest) settleRetype(ctx context.Context, copyID string) (switched bool, err error) {
	c, domain, err := g.loadDomain(ctx, copyID)
	if err != nil || c.Retype.Disk == "" {
		return false, err
	}
	switched = isSwitched(c)
	if !switched && domain.ID != "" {
		var end virt.MirrorEnd
		end, err = g.hypervisor.EndMirror(ctx, g.definitionOf(retyped(c)), c.Retype.Disk)
		if switched = end.Switched; switched && err == nil {
			err = g.recordSwitch(&c, end.Unnoticed)
		}
	}
	if switched && err == nil {
		err = g.Files.RecordTops(c, nil)
	}
	if switched && err == nil && domain.ID != "" {
		err = g.define(ctx, c)
	}
	if err != nil || !c.Retype.Paused {
		return switched, err
	}
	if domain.Running {
		if err := g.hypervisor.Unpause(ctx, g.ID); err != nil {
			return switched, err
		}
	}
	return switched, g.updateRetype(&c, func(r *journal.Retype) { r.Paused = false })
}

func (g *Guest) endRetype(ctx context.Context, ref wire.DiskRef) error {
	defer g.host.lockRestraints(g.ID, true)()
	if c, _ := g.Journal.FindCopy(ref.Copy); c.Retype.Disk == "" {
		return nil
	}
	if _, err := g.settleRetype(ctx, ref.Copy); err != nil {
		return err
	}
	c, _ := g.Journal.FindCopy(ref.Copy)
	if disk, _ := c.Machine.Disk(c.Retype.Disk); disk.IsRemote() {
		if err := errors.Join(g.Files.RemoveLayers(c, disk.Name), g.Files.ReleaseSpace(c)); err != nil {
			return err
		}
	}
	return g.updateRetype(&c, func(r *journal.Retype) { *r = journal.Retype{} })
}

// SettleRetypes lets the guests run that a crash of the agent has left paused for a switch, even while no conductor
// sends that task again.
func (h *Host) SettleRetypes(ctx context.Context) {
	paused := func(c journal.Copy) bool { return c.Retype.Paused && c.Role == journal.Active }
	h.mendIdle(ctx, paused, func(g *Guest, ctx context.Context, copyID string) error {
		_, err := g.settleRetype(ctx, copyID)
		return err
	}, "the guest is still paused for a retype")
}
