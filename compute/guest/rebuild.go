package guest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

// RebuildHandlers lists the tasks of a rebuild, a rescue and a shelve.
func (h *Host) RebuildHandlers() []tasks.Handler {
	open := h.ForTask
	return []tasks.Handler{
		tasks.Action(wire.PrepRebuild, open, (*Guest).prepRebuild, "the host could not make the new disks"),
		tasks.Action(wire.SetAside, open, (*Guest).setAside, "the host could not stop the guest"),
		tasks.Action(wire.PrepRescue, open, (*Guest).prepRescue, "the host could not make the rescue disk"),
		tasks.Action(wire.Rescue, open, (*Guest).rescue, "the host could not start the guest from the rescue disk"),
		tasks.Method(wire.Unrescue, open, (*Guest).unrescue, "the host could not end the rescue"),
		tasks.Method(wire.Shelve, open, (*Guest).shelve, "the host could not stop the guest"),
		tasks.Action(wire.PrepUnshelve, open, (*Guest).prepUnshelve, "the host could not make the disks from their images"),
	}
}

// prepRebuild does all that can be done before the guest stops. The old copy may be damaged or missing, since a
// rebuild is a way out of that.
func (g *Guest) prepRebuild(ctx context.Context, args wire.PrepRebuildArgs) error {
	if err := g.Validate(ctx, journal.Copy{ID: args.Copy, Machine: args.Machine}); err != nil {
		return err
	}
	old, err := g.loadToHandOver(ctx, args)
	if err := cmp.Or(err, RequireVolumesIn(old, args.Machine.Sizes())); err != nil {
		return err
	}
	if _, err := g.MakeCopy(ctx, args.NewCopy, old); err != nil || !args.KeepEphemeral {
		return err
	}
	return g.handEphemeralOver(args.Replaces, args.Copy)
}

// loadToHandOver returns the copy that a rebuild replaces. If the new copy is to share any of its disks, the top layers
// must be those with the guest's newest writes, since the rest goes with the old copy.
func (g *Guest) loadToHandOver(ctx context.Context, args wire.PrepRebuildArgs) (journal.Copy, error) {
	old, known := g.Journal.FindCopy(args.Replaces)
	sharesVolume := slices.ContainsFunc(old.Machine.LocalVolumes(), func(disk string) bool {
		return args.Volumes[disk].ID == "" && args.BackupVolumes[disk] == ""
	})
	if !known || !sharesVolume && !args.KeepEphemeral {
		return old, nil
	}
	old, running, err := g.Load(ctx, args.Replaces)
	if err == nil && running {
		err = g.FindLostTops(ctx, old)
	} else if err == nil {
		err = g.recoverLostTops(ctx, &old)
	}
	return old, err
}

func (g *Guest) handEphemeralOver(fromID, toID string) error {
	from, fromErr := g.Journal.RequireCopy(fromID)
	to, toErr := g.Journal.RequireCopy(toID)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return err
	}
	top, err := g.Files.ShareDisk(from, to, vm.EphemeralDisk)
	if err != nil {
		return err
	}
	return g.Journal.UpdateCopy(&to, func(c *journal.Copy) { c.Tops[vm.EphemeralDisk] = top })
}

// setAside seals the copy before it stops the guest, so that only a recorded undo or unshelve starts it again.
func (g *Guest) setAside(ctx context.Context, args wire.SetAsideArgs) error {
	c, known := g.Journal.FindCopy(args.Copy)
	if !known {
		return nil
	}
	err := g.Journal.UpdateCopy(&c, func(c *journal.Copy) {
		c.Seal()
		c.MayHaveRun, c.StopBy = false, time.Now().Add(args.Timeout)
	})
	if err != nil {
		return err
	}
	c, err = g.stopWithin(ctx, args.PowerOffArgs)
	if err != nil {
		return err
	}
	if err := g.SaveTPM(ctx, c); err != nil && disks.Exists(g.Files.Dir(c).Path) {
		return err
	} else if args.EphemeralTo == "" {
		return nil
	}
	return cmp.Or(g.handEphemeralOver(c.ID, args.EphemeralTo), g.handTPMOver(ctx, c, args.EphemeralTo))
}

// handTPMOver keeps the TPM's state with an ephemeral disk, whose key may be sealed in it.
func (g *Guest) handTPMOver(ctx context.Context, from journal.Copy, toID string) error {
	to, _ := g.Journal.FindCopy(toID)
	state := g.Files.AuxFile(from, layers.TPM)
	if !to.HasTPM() || !disks.Exists(state) {
		return nil
	}
	return layers.CopyFile(ctx, state, g.Files.AuxFile(to, layers.TPM))
}

// wake lets a paused or suspended guest run, so that it can write what it has in memory to its disks.
func (g *Guest) wake(ctx context.Context, copyID string) error {
	domain, err := g.Inspect(ctx)
	switch {
	case err != nil || domain.Copy != copyID:
		return err
	case domain.Suspended:
		return g.resume(ctx, wire.CopyRef{Copy: copyID})
	case domain.Paused:
		return g.hypervisor.Unpause(ctx, g.ID)
	}
	return nil
}

// stopWithin shuts a copy's guest down, and cuts its power after the timeout. It returns once the hypervisor has let
// go of the copy's files.
func (g *Guest) stopWithin(ctx context.Context, args wire.PowerOffArgs) (journal.Copy, error) {
	c, running, err := g.Load(ctx, args.Copy)
	if err != nil {
		return c, g.killIfHung(ctx, err)
	} else if !running {
		return c, nil
	}
	stopped, err := g.ShutDown(ctx, time.Now().Add(args.Timeout))
	if err == nil && stopped.IsZero() {
		g.log.WarnContext(ctx, "cutting the power of a guest that has not shut down",
			"server", g.ID, "timeout", args.Timeout)
		err = g.Kill(ctx)
	}
	if err != nil {
		return c, err
	}
	c, _, err = g.Load(ctx, args.Copy)
	return c, err
}
