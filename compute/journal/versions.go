package journal

import (
	"encoding/json"
	"fmt"
)

// version is the format that this release writes.
//
//   - 1 is the format of schema 7.
//   - 2 has the same fields, but a disk's overlay may be any of its layers.
//   - 3 gives each copy a role in place of two booleans, and adds the lanes and the layers.
//   - 4 adds snapshots, restraints and rescues. An older agent must refuse it, or it would merge the snapshots away.
//   - 5 adds standbys.
//   - 6 adds volumes.
//   - 7 adds ports under OVN, and interfaces that come and go.
//
// An older record is converted in memory, and stays on disk as it is until its next change. That change is
// one atomic write, so a conversion cannot be left half done.
const version = 7

func (e *Entry) read() error {
	encoded, err := e.file.Read()
	if err != nil {
		return err
	}
	// The version is checked before the decoding error, because a later format may not decode.
	err = json.Unmarshal(encoded, &e.record)
	found := e.record.Version
	if found < 1 || found > version {
		return fmt.Errorf("%s has journal version %d, and this release knows only 1 to %d", e.file.Path, found, version)
	}
	if err == nil && e.record.Version < 3 {
		err = e.record.convertFrom2(encoded)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", e.file.Path, err)
	}
	return nil
}

func (r *Record) convertFrom2(encoded []byte) error {
	var old struct {
		Copies []struct{ Sealed, Quarantined bool }
	}
	if err := json.Unmarshal(encoded, &old); err != nil {
		return err
	}
	for i, was := range old.Copies {
		c := &r.Copies[i]
		// A resize in place completes the new copy before the old guest has stopped. So a whole copy is still
		// incoming if the one under it has not been sealed.
		under := r.indexOf(c.Replaces)
		prepared := under >= 0 && !old.Copies[under].Sealed
		switch {
		case was.Quarantined:
			c.Role = Quarantined
		case was.Sealed:
			c.Role = Sealed
		case !c.Complete() || prepared:
			c.Role = Incoming
		default:
			c.Role = Active
		}
	}
	r.Barrier = r.Fence.Generation
	r.updateCopyHolders()
	return nil
}
