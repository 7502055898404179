package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

// Activate makes a copy the guest, and starts it if asked.
func (g *Guest) Activate(ctx context.Context, copyID string, start bool) error {
	domain, err := g.Inspect(ctx)
	if err != nil {
		return err
	}
	c, err := g.Journal.RequireCopy(copyID)
	switch {
	case err != nil:
	case domain.Running && domain.Copy == copyID:
	case domain.Running:
		err = fmt.Errorf("copy %s of the server is running here", domain.Copy)
	case !c.Role.MayStart():
		err = fault.New(fault.Conflict, "this copy of the server is sealed, because another may be running")
	default:
		err = g.activateStopped(ctx, c, domain.Copy == copyID, start)
	}
	if err != nil {
		return err
	}
	if err := g.Files.MarkGuest(c); err != nil {
		g.log.WarnContext(ctx, "no other host could take this server's disks over", "server", g.ID, "error", err)
	}
	return nil
}

func (g *Guest) activateStopped(ctx context.Context, c journal.Copy, defined, start bool) error {
	if err := g.recoverLostTops(ctx, &c); err != nil {
		return err
	}
	err := errors.Join(g.Files.Link(ctx, c), g.Files.InheritAuxFiles(ctx, c, true), g.Files.RecordTops(c, nil))
	if err == nil {
		if err := g.Files.PrepareCheckpoints(ctx, c); err != nil {
			g.log.WarnContext(ctx, "the next backup may have to read the whole disk", "server", g.ID, "error", err)
		}
	}
	switch {
	case err != nil:
	case !defined || c.Machine.Hardware.Pin() == "":
		err = g.define(ctx, c)
	case g.Files.Dir(c).Pulling():
		// The definition lists each disk's layers, and may have dropped some that the unfinished pull still
		// needs.
		err = g.redefine(ctx, c)
	case start:
		err = g.adaptToHost(ctx, c)
	}
	switch {
	case err != nil:
		return err
	case start:
		return g.start(ctx, c)
	case c.Role == journal.Active:
		return nil
	}
	return g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Role = journal.Active })
}

// start records that the guest may have run, and only then starts it. It clears that flag again only if the
// guest has certainly not run.
func (g *Guest) start(ctx context.Context, c journal.Copy) error {
	if c.StaleConfigDrive {
		if err := g.Files.CreateConfigDrive(ctx, c); err != nil {
			return err
		}
	}
	ranBefore := c.MayHaveRun
	err := g.Journal.UpdateCopy(&c, func(c *journal.Copy) {
		c.Role, c.MayHaveRun, c.BootID, c.StaleConfigDrive = journal.Active, true, g.host.BootID, false
	})
	if err != nil {
		return err
	}
	// A boot begins a new console log, without the part that a live migration may have brought along.
	_ = os.Remove(g.Files.Dir(c).Join(layers.OlderConsoleName))
	began := time.Now()
	err = g.hypervisor.Start(ctx, g.ID)
	if err == nil {
		g.host.lastStart.Store(int64(time.Since(began)))
	} else if !fault.Is(err, fault.Unavailable) && !ranBefore {
		return cmp.Or(g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.MayHaveRun = false }), err)
	}
	return err
}

// Activation returns the handler of a task that makes a copy the guest. Such a task fails only if the guest
// has certainly not run on that copy, because the conductor then goes back to the other copy and would lose
// this one's writes. Once the guest may have run, an error or even a panic is reported as a problem in a
// successful result. fault.Unavailable is still returned, so that the task is sent again.
func Activation[Args interface{ CopyID() string }](
	kind wire.TaskKind[Args, wire.ActivateResult], h *Host, fn func(*Guest, context.Context, Args) error, failure string,
) tasks.Handler {
	activate := func(g *Guest, ctx context.Context, args Args) (result wire.ActivateResult, err error) {
		err = panics.Catch(ctx, g.log, func() error { return fn(g, ctx, args) })
		hardware, pinErr := g.pinOf(args.CopyID())
		result.Hardware, err = hardware, cmp.Or(err, pinErr)
		c, _ := g.Journal.FindCopy(args.CopyID())
		if !c.Point.At.IsZero() {
			result.Promoted = StandbyStatus(g.ID, c)
			result.Promoted.Standby = c.Replaces
		}
		if string(kind) == string(wire.Inherit) {
			if usage, err := g.Files.SnapshotUsage(c); err == nil {
				result.Snapshots = &usage
			}
		}
		if err != nil && c.MayHaveRun && !fault.Is(err, fault.Unavailable) {
			result.Problem, err = err.Error(), nil
		}
		return result, err
	}
	return tasks.Method(kind, h.ForTask, activate, failure).WaitsOutOutage()
}

// MakeCopy makes a new copy whole, and does not activate it. It is safe to run twice. The new copy shares
// the volumes that it has in common with from, which may be the zero Copy.
func (g *Guest) MakeCopy(ctx context.Context, args wire.NewCopy, from journal.Copy) (journal.Copy, error) {
	if err := g.CheckFit(ctx, args.Machine); err != nil {
		return journal.Copy{}, err
	}
	c, err := g.Journal.AddCopy(journal.Copy{ID: args.Copy, Machine: args.Machine})
	if err == nil && c.Tops == nil {
		err = g.Files.Fill(ctx, c, args, from, g.Progress)
	}
	if err != nil {
		return c, err
	}
	return g.Journal.RequireCopy(c.ID)
}

func (g *Guest) spawn(ctx context.Context, args wire.NewCopy) (vm.Hardware, error) {
	c, err := g.MakeCopy(ctx, args, journal.Copy{})
	if err == nil {
		err = g.Activate(ctx, c.ID, !args.StayOff)
	}
	if err != nil {
		return vm.Hardware{}, err
	}
	return g.pinOf(c.ID)
}
