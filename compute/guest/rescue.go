package guest

import (
	"context"
	"errors"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// prepRescue journals the rescue disk before it fetches its base, so that the base is never evicted.
func (g *Guest) prepRescue(ctx context.Context, args wire.PrepRescueArgs) error {
	c, _, err := g.Load(ctx, args.Copy)
	// If a restored database has forgotten a rescue, the guest stays on the rescue disk that it has.
	if err != nil || c.Rescued {
		return err
	}
	if err := g.RequireUnchanged(ctx, c); err != nil {
		return err
	}
	if err := g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Rescue = &args.Disk }); err != nil {
		return err
	}
	base := wire.NewCopy{Machine: vm.Machine{Base: args.Disk.Base}, Download: args.Download}
	if err := g.host.Store.FetchBase(ctx, base, g.Progress); err != nil {
		return err
	}
	if err := g.Files.CreateRescue(ctx, c, args.AdminPass); err != nil {
		return err
	}
	c.Rescued = true
	return g.Validate(ctx, c)
}

func (g *Guest) rescue(ctx context.Context, args wire.PowerOffArgs) error {
	c, running, err := g.Load(ctx, args.Copy)
	switch {
	case err != nil || c.Rescued && running:
		return err
	case c.Rescue == nil:
		return errors.New("the copy has no rescue disk")
	}
	if err := g.wake(ctx, c.ID); err != nil {
		return err
	}
	c, err = g.stopWithin(ctx, args)
	if err != nil {
		return err
	}
	if err := g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Rescued = true }); err != nil {
		return err
	}
	if err := g.define(ctx, c); err != nil {
		return err
	}
	return g.Activate(ctx, c.ID, true)
}

// unrescue fails only while the guest still boots from the rescue disk. A start that fails after that is a problem in
// the result.
func (g *Guest) unrescue(ctx context.Context, args wire.UnrescueArgs) (result wire.UnrescueResult, err error) {
	c, known := g.Journal.FindCopy(args.Copy)
	if !known {
		return wire.UnrescueResult{Problem: "the host has no copy of the server"}, nil
	}
	if c.Rescued {
		c, err = g.stopWithin(ctx, args.PowerOffArgs)
		if err != nil {
			return result, err
		}
		c.Rescued = false
		if err := g.define(ctx, c); err != nil {
			return result, err
		}
	}
	if err := g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Rescue, c.Rescued = nil, false }); err != nil {
		return result, err
	}
	if err := g.Files.RemoveRescue(c); err != nil {
		g.log.WarnContext(ctx, "the rescue disk is left for the doctor", "server", g.ID, "error", err)
	}
	if args.Start {
		err = g.Activate(ctx, c.ID, true)
	}
	if err != nil && !fault.Is(err, fault.Unavailable) && ctx.Err() == nil {
		return wire.UnrescueResult{Problem: err.Error()}, nil
	}
	return result, err
}
