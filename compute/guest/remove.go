package guest

import (
	"cmp"
	"context"
	"os"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

// RevokeTicket ends the transfers into a copy, and returns the copy as they have left it. A live migration
// may make it the guest until then.
func (g *Guest) RevokeTicket(copyID string) (_ journal.Copy, known bool) {
	if c, _ := g.Journal.FindCopy(copyID); c.Ticket != "" {
		g.host.RevokeTicket(c.Ticket)
	}
	return g.Journal.FindCopy(copyID)
}

// Discard deletes a copy and its domain.
func (g *Guest) Discard(ctx context.Context, args wire.DiscardArgs) error {
	c, known := g.RevokeTicket(args.Copy)
	if !known {
		return nil
	}
	if err := g.giveDomainBack(ctx, c); err != nil {
		return err
	}
	if err := g.Undefine(ctx, c); err != nil {
		return err
	}
	return g.Files.Discard(c, args.Shared)
}

// giveDomainBack defines the domain on a copy that is kept for a revert, if c had taken it from that copy.
func (g *Guest) giveDomainBack(ctx context.Context, c journal.Copy) error {
	others := g.Journal.OthersInDir(c)
	if len(others) != 1 || others[0].Role != journal.Sealed || !c.Complete() {
		return nil
	}
	domain, err := g.Inspect(ctx)
	if err != nil || domain.Copy != c.ID || domain.Running {
		return err
	}
	return g.define(ctx, others[0])
}

// destroy removes the server's domain and all of its copies from this host.
func (g *Guest) destroy(ctx context.Context, _ wire.None) error {
	if len(g.Journal.Copies()) == 0 {
		return nil
	}
	for _, c := range g.Journal.Copies() {
		g.RevokeTicket(c.ID)
	}
	domain, err := g.hypervisor.Inspect(ctx, g.ID)
	if err != nil {
		return g.killIfHung(ctx, err)
	}
	if _, ours := g.Journal.FindCopy(domain.Copy); ours {
		if err := g.Kill(ctx); err != nil {
			return err
		}
		if err := g.hypervisor.Undefine(ctx, g.ID); err != nil {
			return err
		}
	}
	for _, c := range g.Journal.Copies() {
		if err := g.Files.Destroy(c); err != nil {
			return err
		}
	}
	return nil
}

// retire cuts the power of a copy's guest, and then deletes the copy or quarantines it.
func (g *Guest) retire(ctx context.Context, args wire.RetireArgs) error {
	c, known := g.RevokeTicket(args.Copy)
	if !known {
		return nil
	}
	if !c.Complete() {
		return g.Discard(ctx, args.DiscardArgs)
	}
	// The decision to quarantine is journalled before halt runs, because halt clears MayHaveRun, on which the
	// decision depends.
	keep := shouldQuarantine(c, args)
	err := g.Journal.UpdateCopy(&c, func(c *journal.Copy) {
		c.Seal()
		if keep {
			c.Role, c.Borrowed = journal.Quarantined, false
		}
	})
	if err != nil {
		return err
	}
	if err := g.halt(ctx, args.CopyRef); err != nil {
		return err
	}
	if !keep {
		return g.Discard(ctx, args.DiscardArgs)
	}
	if err := g.SaveTPM(ctx, c); err != nil {
		g.log.WarnContext(ctx, "the quarantined disk has an older state of its TPM, or none", "server", g.ID, "error", err)
	}
	g.log.WarnContext(ctx, "quarantined a disk", "server", g.ID, "dir", g.Files.Dir(c).Path)
	return g.Undefine(ctx, c)
}

// shouldQuarantine decides whether a retired copy is kept. A borrowed copy normally is not, because another
// host keeps its files. The exception is wire.KeepAlways when no other host is left to keep the directory.
func shouldQuarantine(c journal.Copy, args wire.RetireArgs) bool {
	if len(c.Tops) == 0 && !c.HasTPM() && c.Role != journal.Quarantined { // All that its guest wrote is in Ceph.
		return false
	}
	switch args.Keep {
	case wire.KeepAlways:
		return !c.Borrowed || !args.Shared
	case wire.KeepIfItRan:
		return !c.Borrowed && (c.MayHaveRun || c.Role == journal.Quarantined)
	}
	return false
}

// preserve quarantines a duplicate of the newest layers in a shared directory. It copies the lower layers
// too, because they change as soon as this host's own copy runs again.
func (g *Guest) preserve(ctx context.Context, args wire.PreserveArgs) error {
	own, _, err := g.Load(ctx, args.Copy)
	if err != nil {
		return err
	}
	duplicate := journal.Copy{ID: cmp.Or(args.As, args.Other), Role: journal.Quarantined, Machine: own.Machine}
	kept, err := g.Journal.AddCopy(duplicate)
	if err != nil || kept.Tops != nil {
		return err
	}
	from, to := g.Files.Dir(own), g.Files.Dir(kept)
	if err := os.MkdirAll(to.Path, 0o711); err != nil {
		return err
	}
	tops := map[string]string{}
	for disk := range own.Tops {
		newest, err := from.Highest(disk)
		if err != nil {
			return err
		}
		tops[disk] = layers.Name(disk, newest)
		if err := from.Duplicate(ctx, tops[disk], to); err != nil {
			return err
		}
	}
	if err := g.Journal.UpdateCopy(&kept, func(c *journal.Copy) { c.Tops = tops }); err != nil {
		return err
	}
	return g.Files.RecordLayers()
}
