package guest

import (
	"context"
	"errors"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

func (g *Guest) powerOn(ctx context.Context, args wire.PowerOnArgs) (vm.Hardware, error) {
	if args.NICs != nil {
		if err := g.setNICs(ctx, args.Copy, *args.NICs); err != nil {
			return vm.Hardware{}, err
		}
	}
	if err := g.Activate(ctx, args.Copy, true); err != nil {
		return vm.Hardware{}, err
	}
	return g.pinOf(args.Copy)
}

func (g *Guest) powerOff(ctx context.Context, args wire.PowerOffArgs) error {
	_, running, err := g.Load(ctx, args.Copy)
	if err != nil {
		return g.killIfHung(ctx, err)
	}
	if running {
		stopped, err := g.ShutDown(ctx, time.Now().Add(args.Timeout))
		if err == nil && stopped.IsZero() {
			g.log.WarnContext(ctx, "cutting the power of a guest that has not shut down",
				"server", g.ID, "timeout", args.Timeout)
			err = g.Kill(ctx)
		}
		if err != nil {
			return err
		}
	}
	// This is a second chance for layers that could not be merged while the guest ran.
	if err := g.MergeLayers(ctx, args.Copy); err != nil {
		g.log.WarnContext(ctx, "the disk keeps its layers", "server", g.ID, "error", err)
	}
	return nil
}

// ShutDown asks the guest to shut down, and returns the time at which it stopped. It returns the zero time if
// the guest is still running at the deadline.
func (g *Guest) ShutDown(ctx context.Context, deadline time.Time) (stopped time.Time, err error) {
	return virt.ShutDown(ctx, g.hypervisor, g.ID, deadline)
}

// Kill cuts the guest's power.
func (g *Guest) Kill(ctx context.Context) error { return g.hypervisor.Kill(ctx, g.ID) }

// killIfHung cuts the power of a guest that is being stopped, if cause says that its QEMU hangs. The error
// that it then returns makes the conductor send the task again.
func (g *Guest) killIfHung(ctx context.Context, cause error) error {
	hung, _ := errors.AsType[virt.HungError](cause)
	if !hung.OnGuest || g.Kill(ctx) != nil {
		return cause
	}
	g.log.WarnContext(ctx, "cut the power of a guest whose QEMU hung", "server", g.ID, "reason", cause)
	return fault.From(cause)
}

// halt seals a copy, and then cuts its guest's power.
func (g *Guest) halt(ctx context.Context, ref wire.CopyRef) error {
	if _, known := g.Journal.FindCopy(ref.Copy); !known {
		return nil
	}
	c, running, err := g.Load(ctx, ref.Copy)
	if err != nil {
		return err
	}
	err = g.Journal.UpdateCopy(&c, func(c *journal.Copy) {
		c.Seal()
		c.MayHaveRun = false
	})
	if err != nil || !running {
		return err
	}
	return g.stop(ctx, c)
}

// restore lifts a copy's seal, and makes it the guest again.
func (g *Guest) restore(ctx context.Context, args wire.RestoreArgs) error {
	c, running, err := g.Load(ctx, args.Copy)
	if err != nil {
		return err
	} else if c.Role == journal.Quarantined {
		return fault.New(fault.Conflict, "this copy of the server is quarantined")
	} else if c.Live && running {
		_, err := g.FinishMigration(ctx, wire.FinishMigrationArgs{CopyRef: args.CopyRef})
		return err
	}
	// A guest whose power button has been pressed is shutting down, and must finish before it can be started
	// again.
	if running {
		if _, err := g.ShutDown(ctx, c.StopBy); err != nil {
			return err
		}
	}
	err = g.Journal.UpdateCopy(&c, func(c *journal.Copy) {
		c.Role, c.StopBy, c.Forced, c.Live = journal.Active, time.Time{}, false, false
	})
	if err != nil {
		return err
	}
	return g.Activate(ctx, args.Copy, args.Start)
}
