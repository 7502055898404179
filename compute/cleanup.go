package compute

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/transfer"
)

// discard deletes a copy, but for the layers that another copy stands on.
func (j *job) discard(ctx context.Context, ref wire.Disposal) error {
	c, known := j.findCopy(ref.Copy)
	if !known {
		return nil
	}
	if err := j.undefine(ctx, c); err != nil {
		return err
	}
	return j.forget(c, func() error {
		if c.Borrowed { // the host that keeps the directory sweeps it, but that one may be dead
			return j.removeSides(c)
		} else if ref.Shared {
			return nil
		} else if others := j.sharing(c); len(others) > 0 {
			return errors.Join(j.sweep(others...), removeAdopted(c, false))
		}
		return j.removeFiles(c)
	})
}

func (s *server) removeFiles(c diskCopy) error {
	return errors.Join(os.RemoveAll(s.dir(c).Path), removeAdopted(c, true))
}

// undefine removes the domain if it is defined on c.
func (s *server) undefine(ctx context.Context, c diskCopy) error {
	if c.arriving() { // it has no guest, so it can go even if the hypervisor is down
		return nil
	}
	guest, err := s.guest(ctx)
	switch {
	case err != nil || guest.Copy != c.ID:
		return err
	case guest.Running:
		return fmt.Errorf("copy %s was started behind Ferry's back; shut the domain down", c.ID)
	}
	return s.Hypervisor.Undefine(ctx, s.id)
}

// sharing lists the other copies in the directory of c.
func (s *server) sharing(c diskCopy) []diskCopy {
	return slices.DeleteFunc(slices.Clone(s.copies()), func(other diskCopy) bool { return other.ID == c.ID || other.Dir != c.Dir })
}

// forget deletes the files of c, and then its record.
func (s *server) forget(c diskCopy, deleteFiles func() error) error {
	s.receiver.Revoke(c.Ticket)
	if err := errors.Join(transfer.RemovePartial(s.incomingBase(c)), deleteFiles()); err != nil {
		return err
	}
	return s.update(func(r *record) {
		r.Copies = slices.DeleteFunc(r.Copies, func(other diskCopy) bool { return other.ID == c.ID })
	})
}

// sweep deletes the disk files in the copies' directory that none of them uses.
func (s *server) sweep(copies ...diskCopy) error {
	var keep []string
	for _, c := range copies {
		chains, err := s.chains(c)
		if err != nil {
			return err
		}
		keep = slices.Concat(keep, allLayers(chains), c.sideNames())
	}
	return s.dir(copies[0]).Sweep(keep)
}

func (j *job) merge(ctx context.Context, ref wire.CopyRef) error {
	if c, _ := j.findCopy(ref.Copy); c.Borrowed {
		if err := j.updateCopy(&c, func(c *diskCopy) { c.Borrowed = false }); err != nil {
			return err
		}
	}
	return j.fold(ctx, ref.Copy)
}

// fold merges each disk into its overlay. Until a merge has ended only the whole chain is valid, so
// the guest moves to the overlay afterwards, and the layers go last.
func (j *job) fold(ctx context.Context, copyID string) error {
	c, running, err := j.load(ctx, copyID)
	if err != nil {
		return err
	}
	if c.Borrowed || len(j.sharing(c)) > 0 {
		return errors.New("another copy still needs the overlay as it is")
	}
	// What another host's copy left goes first, so that a failed merge keeps no more than its layers.
	if err := errors.Join(j.sweep(c), j.link(ctx, c)); err != nil {
		return err
	}
	dir, merged := j.dir(c), c
	merged.Tops = map[string]string{}
	for disk, top := range c.Tops {
		overlay := layers.Name(disk, 0)
		switch merged.Tops[disk] = overlay; {
		case top == overlay:
		case running:
			err = j.Hypervisor.Fold(ctx, j.id, dir.Join(top), dir.Join(overlay))
		default:
			err = j.Disks.Commit(ctx, dir.Join(top), dir.Join(overlay))
		}
		if err != nil {
			return err
		}
	}
	if !running && !maps.Equal(merged.Tops, c.Tops) {
		if err := j.define(ctx, merged); err != nil {
			return err
		}
	}
	if c, _, err = j.load(ctx, copyID); err != nil {
		return err
	}
	return j.sweep(c)
}

func (j *job) destroy(ctx context.Context, _ wire.None) error {
	if len(j.copies()) == 0 {
		return nil
	}
	guest, err := j.Hypervisor.Inspect(ctx, j.id)
	if err != nil {
		return err
	}
	if _, ours := j.findCopy(guest.Copy); ours {
		if err := j.Hypervisor.Kill(ctx, j.id); err != nil {
			return err
		}
		if err := j.Hypervisor.Undefine(ctx, j.id); err != nil {
			return err
		}
	}
	for _, c := range j.copies() {
		if err := j.forget(c, func() error { return j.removeFiles(c) }); err != nil {
			return err
		}
	}
	return nil
}
