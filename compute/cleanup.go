package compute

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
	"github.com/ferry/ferry/virt/transfer"
)

// discard deletes a copy, but for the layers that another copy stands on.
func (j *job) discard(ctx context.Context, ref wire.DiscardArgs) error {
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
	return errors.Join(os.RemoveAll(s.dir(c).Path), space.Release(s.dir(c).Path), removeAdopted(c, true))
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
	if err := errors.Join(transfer.RemovePartial(s.incomingBase(c)), space.Release(s.incomingBase(c)), deleteFiles()); err != nil {
		return err
	}
	// A power cut would otherwise bring back files that the journal no longer knows.
	for _, dir := range []string{s.dir(c).Path, s.instances, filepath.Dir(s.incomingBase(c))} {
		if err := durable.Sync(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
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
		keep = slices.Concat(keep, allLayers(chains), c.sideNames(), []string{layers.TopsName(c.ID)})
	}
	return s.dir(copies[0]).Sweep(keep)
}

func (j *job) destroy(ctx context.Context, _ wire.None) error {
	if len(j.copies()) == 0 {
		return nil
	}
	guest, err := j.Hypervisor.Inspect(ctx, j.id)
	if err != nil {
		return j.killIfHung(ctx, err)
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
