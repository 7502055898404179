package disks

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
	"github.com/ferry/ferry/virt/transfer"
)

// Discard deletes a copy's files and then its record. It keeps the layers that another holder needs. shared
// means that another host's copy is built on this one's layers, in which case they are all kept.
func (f Files) Discard(c journal.Copy, shared bool) error {
	others := f.journal.OthersInDir(c)
	switch {
	case c.Borrowed:
		// The host that owns the directory deletes the layers. That host may be dead, so this one deletes the
		// copy's auxiliary files itself.
		return f.forget(c, func() (err error) {
			names := auxNames(c)
			// A revert that never started has put these over this host's own copy, and nothing has written to them.
			if len(others) > 0 && c.Role == journal.Incoming {
				names = slices.AppendSeq(append(names, layers.TopsName(c.ID)), maps.Values(c.Planned))
			}
			for _, name := range names {
				err = errors.Join(err, durable.Remove(f.Dir(c).Join(name)))
			}
			return err
		})
	case shared:
		return f.Forget(c)
	case len(others) > 0:
		err := f.forget(c, func() error { return errors.Join(f.sweep(c, others), removeAdopted(c, false)) })
		if err != nil {
			return err
		}
		return f.RecordLayers()
	}
	for _, layer := range f.journal.HeldByOthers(c) {
		for _, holder := range layer.Holders {
			if holder.Copy != c.ID {
				return fault.New(fault.Conflict, "the disk is still needed").
					WithDetail("the layer %s is held by %s, so its copy cannot be deleted", layer.Name, holder)
			}
		}
	}
	return f.Destroy(c)
}

// Destroy deletes a copy's whole directory, whoever holds its layers, and then its record.
func (f Files) Destroy(c journal.Copy) error {
	path := f.Dir(c).Path
	return f.forget(c, func() error {
		return errors.Join(os.RemoveAll(path), space.Release(path), removeAdopted(c, true))
	})
}

// Disown deletes an adopted copy's directory and record, and leaves the files that the guest came with.
func (f Files) Disown(c journal.Copy) error {
	return f.forget(c, func() error { return os.RemoveAll(f.Dir(c).Path) })
}

// Forget deletes a copy's record, and leaves its files to another copy.
func (f Files) Forget(c journal.Copy) error { return f.forget(c, func() error { return nil }) }

func (f Files) forget(c journal.Copy, deleteFiles func() error) error {
	base, changed := f.IncomingBase(c), []string{f.Dir(c).Path, f.store.Instances}
	if _, err := os.Lstat(base); !errors.Is(err, fs.ErrNotExist) {
		changed = append(changed, filepath.Dir(base))
	}
	if err := errors.Join(transfer.RemovePartial(base), space.Release(base), deleteFiles()); err != nil {
		return err
	}
	// Without these flushes, a power cut could bring back files that the journal no longer knows.
	for _, dir := range changed {
		err := durable.Sync(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return f.journal.RemoveCopy(c.ID)
}

// Sweep deletes the disk files in a copy's directory that neither the copy nor any other holder needs.
func (f Files) Sweep(c journal.Copy) error {
	chains, err := f.Chains(c)
	if err != nil {
		return err
	}
	return f.sweep(c, append(f.journal.OthersInDir(c), c), chains.Names()...)
}

// sweep deletes the disk files in the directory of c, with three exceptions: the layers that holders other
// than c need, keptLayers, and the auxiliary files and top-layer records of the kept copies.
func (f Files) sweep(c journal.Copy, kept []journal.Copy, keptLayers ...string) error {
	needed, err := f.NeededByOthers(c)
	if err != nil {
		return err
	}
	keptLayers = append(needed, keptLayers...)
	keep := slices.Clone(keptLayers)
	for _, other := range kept {
		keep = append(append(keep, auxNames(other)...), layers.TopsName(other.ID))
	}
	if err := f.Dir(c).Sweep(keep); err != nil {
		return err
	}
	return f.journal.SetLayers(c.Dir, keptLayers)
}

// RemovePulledAdopted deletes the file that an adopted disk wrote to, once a pull has taken it out of the
// chain. The files below it are left, because other domains may use them.
func (f Files) RemovePulledAdopted(c *journal.Copy) error {
	if len(c.Adopted.Disks) == 0 {
		return nil
	}
	chains, err := f.Chains(*c)
	needed, neededErr := f.NeededByOthers(*c)
	if err := cmp.Or(err, neededErr); err != nil {
		return err
	}
	needed = append(needed, chains.Names()...)
	for disk, files := range c.Adopted.Disks {
		_, has := chains[disk]
		if !has || slices.Contains(needed, layers.Name(disk, 0)) {
			continue
		}
		if err := durable.Remove(files[len(files)-1].Path); err != nil {
			return err
		}
		if err := f.journal.UpdateCopy(c, func(c *journal.Copy) { delete(c.Adopted.Disks, disk) }); err != nil {
			return err
		}
	}
	return nil
}

// removeAdopted deletes the files that an adopted guest wrote to. The layers below them, its kernel and its
// media are left, because other domains may use them.
func removeAdopted(c journal.Copy, disksToo bool) (err error) {
	if c.Machine.Hardware.Pin() == "" { // The adoption did not finish, so the files are not Ferry's.
		return nil
	}
	paths := []string{c.Adopted.AuxFiles[layers.Swap], c.Adopted.AuxFiles[layers.NVRAM]}
	for _, files := range c.Adopted.Disks {
		if disksToo {
			paths = append(paths, files[len(files)-1].Path)
		}
	}
	for _, path := range paths {
		if path != "" {
			err = errors.Join(err, durable.Remove(path))
		}
	}
	return err
}
