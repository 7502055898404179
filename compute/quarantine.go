package compute

import (
	"cmp"
	"context"
	"os"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

func (j *job) retire(ctx context.Context, args wire.RetireArgs) error {
	c, known := j.findCopy(args.Copy)
	if !known {
		return nil
	}
	if c.arriving() {
		return j.discard(ctx, args.DiscardArgs)
	}
	// A borrowed copy has no files of its own to keep, unless no other host is left to keep the directory.
	// The verdict is journalled first, since a halt forgets that it ran.
	keep := args.Keep == wire.KeepAlways && (!c.Borrowed || !args.Shared) || args.Keep == wire.KeepIfItRan && !c.Borrowed && (c.MayHaveRun || c.Quarantined)
	if err := j.updateCopy(&c, func(c *diskCopy) { c.Sealed, c.Quarantined, c.Borrowed = true, keep, c.Borrowed && !keep }); err != nil {
		return err
	}
	if err := j.halt(ctx, args.CopyRef); err != nil {
		return err
	}
	if !keep {
		return j.discard(ctx, args.DiscardArgs)
	}
	if err := j.saveTPM(ctx, c); err != nil {
		j.log.WarnContext(ctx, "the quarantined disk has an older state of its TPM, or none", "server", j.id, "error", err)
	}
	j.log.WarnContext(ctx, "quarantined a disk", "server", j.id, "dir", j.dir(c).Path)
	return j.undefine(ctx, c)
}

// preserve copies the lower layers too: they change as soon as this host's own copy runs again.
func (j *job) preserve(ctx context.Context, args wire.PreserveArgs) error {
	own, _, err := j.load(ctx, args.Copy)
	if err != nil {
		return err
	}
	id := cmp.Or(args.As, args.Other)
	kept, err := j.addCopy(diskCopy{ID: id, Dir: j.dirName(id), Machine: own.Machine, Sealed: true, Quarantined: true})
	if err != nil || kept.Tops != nil {
		return err
	}
	from, to := j.dir(own), j.dir(kept)
	if err := os.MkdirAll(to.Path, 0o711); err != nil {
		return err
	}
	kept.Tops = map[string]string{}
	for disk := range own.Tops {
		newest, err := from.Highest(disk)
		if err != nil {
			return err
		}
		kept.Tops[disk] = layers.Name(disk, newest)
		if err := from.Duplicate(ctx, kept.Tops[disk], to); err != nil {
			return err
		}
	}
	tops := kept.Tops
	return j.updateCopy(&kept, func(c *diskCopy) { c.Tops = tops })
}
