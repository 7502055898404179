package compute

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// prepResize does on the destination all that can be done before the guest stops.
func (j *job) prepResize(ctx context.Context, args wire.PrepResizeArgs) (wire.PrepResizeResult, error) {
	if err := j.checkFit(ctx, args.Machine); err != nil {
		return wire.PrepResizeResult{}, err
	}
	c := diskCopy{ID: args.Copy, Dir: j.dirName(args.Copy), Machine: args.Machine}
	for disk, size := range args.Source.Sizes {
		if room := c.Machine.Sizes()[disk]; size > room {
			return wire.PrepResizeResult{}, fault.New(fault.Invalid, "the %s disk holds %s, and a disk never shrinks to the flavor's %s",
				disk, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(room)))
		}
	}
	if err := j.validate(ctx, c); err != nil {
		return wire.PrepResizeResult{}, err
	}
	if args.Over != "" {
		return wire.PrepResizeResult{}, j.prepareInPlace(ctx, c, args.Over)
	}
	return j.prepareToReceive(ctx, c, args)
}

func (j *job) prepareInPlace(ctx context.Context, c diskCopy, overID string) error {
	old, _, err := j.load(ctx, overID)
	if err != nil {
		return err
	}
	c.Dir, c.Replaces, c.Adopted = old.Dir, old.ID, virt.AdoptedFiles{Base: old.Adopted.Base, Disks: old.Adopted.Disks}
	if c, err = j.addCopy(c); err != nil || c.Tops != nil {
		return err
	}
	return j.stack(ctx, c, old.Tops)
}

// stack lays empty layers of the new sizes over the old copy's, which therefore stay whole.
func (j *job) stack(ctx context.Context, c diskCopy, oldTops map[string]string) (err error) {
	dir := j.dir(c)
	if err := j.reserve(ctx, dir.Path, 0); err != nil {
		return err
	}
	if c.Planned == nil {
		planned := map[string]string{}
		for disk := range oldTops {
			if planned[disk], err = dir.NextName(disk); err != nil {
				return err
			}
		}
		if err := j.updateCopy(&c, func(c *diskCopy) { c.Planned = planned }); err != nil {
			return err
		}
	}
	for disk, below := range oldTops {
		if err := j.Disks.CreateLayer(ctx, dir.Join(c.Planned[disk]), dir.Layer(below), c.Machine.Sizes()[disk]); err != nil {
			return err
		}
	}
	return j.createDisks(ctx, c, c.Planned)
}

// sharesDirWith looks for the nonce that the source has just written.
func (a *agent) sharesDirWith(source wire.CopyReport) bool {
	nonce, err := os.ReadFile(filepath.Join(a.instances, source.Dir, layers.NonceName))
	return err == nil && source.Nonce != "" && string(nonce) == source.Nonce
}

func (j *job) prepareToReceive(ctx context.Context, c diskCopy, args wire.PrepResizeArgs) (wire.PrepResizeResult, error) {
	if c.Ticket, c.Borrowed = rand.Text(), j.sharesDirWith(args.Source); c.Borrowed {
		c.Dir, c.Replaces = args.Source.Dir, args.Replaces
	}
	c, err := j.addCopy(c)
	if err != nil {
		return wire.PrepResizeResult{}, err
	}
	prepared := wire.PrepResizeResult{Shared: c.Borrowed, Peer: &wire.Peer{Address: j.address, Fingerprint: j.receiver.Fingerprint, Ticket: c.Ticket}}
	if err := j.fetchBase(ctx, args.NewCopy); ctx.Err() != nil || fault.Is(err, fault.Refused) {
		return prepared, err
	} else if err != nil {
		j.log.InfoContext(ctx, "the base image will come from the source", "server", j.id, "reason", err)
		prepared.NeedsBase = true
		if err := j.reserve(ctx, j.incomingBase(c), c.Machine.Base.Size); err != nil {
			return prepared, err
		}
	}
	switch {
	case c.Tops != nil:
	case c.Borrowed:
		err = j.stack(ctx, c, args.Source.Tops)
	default:
		err = j.makeRoom(ctx, c, args.Source)
	}
	j.admit(c)
	return prepared, err
}

func (j *job) makeRoom(ctx context.Context, c diskCopy, source wire.CopyReport) error {
	if err := j.reserve(ctx, j.dir(c).Path, source.Bytes); err != nil {
		return err
	}
	arriving := map[string]string{}
	for disk := range source.Sizes {
		arriving[disk] = layers.Name(disk, 0)
	}
	return j.createDisks(ctx, c, arriving)
}

func (j *job) arrive(ctx context.Context, args wire.FinishResizeArgs) error {
	if c, _ := j.findCopy(args.Copy); c.Ticket != "" {
		j.receiver.Revoke(c.Ticket)
		if !maps.Equal(c.Merged, args.Layers) {
			return fmt.Errorf("the source sent the layers %v, but only %v have arrived", args.Layers, c.Merged)
		}
		if err := j.releaseSpace(c); err != nil {
			return err
		}
		if err := j.updateCopy(&c, func(c *diskCopy) { c.Ticket, c.Merged = "", nil }); err != nil {
			return err
		}
	}
	return j.activate(ctx, args.Copy, args.Start)
}
