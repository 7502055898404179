package compute

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt/configdrive"
	"github.com/ferry/ferry/virt/layers"
)

// side is the path of one of the files that a copy has beside its layers.
func (s *server) side(c diskCopy, role string) string {
	return cmp.Or(c.Adopted.AuxFiles[role], filepath.Join(s.instances, c.Dir, layers.AuxName(role, c.ID)))
}

// sideRoles lists the roles of those files. The firmware's is there before it has been pinned or made.
func (c diskCopy) sideRoles() []string {
	roles := slices.Clone(c.Machine.Hardware.AuxFiles)
	for role, has := range map[string]bool{
		layers.Swap: c.Machine.SwapBytes > 0, layers.ConfigDrive: c.Machine.Seed != nil, layers.NVRAM: c.Machine.Hardware.UEFI, layers.TPM: c.hasTPM(),
	} {
		if has && !slices.Contains(roles, role) {
			roles = append(roles, role)
		}
	}
	return roles
}

func (c diskCopy) sideNames() (names []string) {
	for _, role := range c.sideRoles() {
		names = append(names, layers.AuxName(role, c.ID))
	}
	return names
}

func (s *server) removeSides(c diskCopy) (err error) {
	for _, name := range c.sideNames() {
		err = errors.Join(err, durable.Remove(s.dir(c).Join(name)))
	}
	return err
}

// createSides makes the files that never travel.
func (s *server) createSides(ctx context.Context, c diskCopy) error {
	if size := c.Machine.SwapBytes; size > 0 {
		if err := s.Disks.CreateSwap(ctx, s.side(c, layers.Swap), size); err != nil {
			return err
		}
	}
	if c.Machine.Seed == nil {
		return nil
	}
	files, err := configdrive.Files(s.id, c.Machine)
	if err != nil {
		return err
	}
	return s.Disks.CreateCD(ctx, s.side(c, layers.ConfigDrive), configdrive.Label, files)
}

// inheritSides copies attachments from the copy that c replaces in its directory, so that a revert finds
// that one's as they were. Those that the guest writes are taken only once the old guest is off.
func (s *server) inheritSides(ctx context.Context, c diskCopy, guestIsOff bool) error {
	old, known := s.findCopy(c.Replaces)
	if !known {
		old = diskCopy{ID: c.Replaces, Dir: c.Dir}
	}
	for _, role := range c.Machine.Hardware.AuxFiles {
		if c.Replaces == "" || exists(s.side(c, role)) || layers.GuestWrites(role) && (!guestIsOff || !exists(s.side(old, role))) {
			continue
		}
		if err := layers.CopyFile(ctx, s.side(old, role), s.side(c, role)); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// markGuest records in the directory which copy is the guest.
func (s *server) markGuest(c diskCopy) error {
	path := s.dir(c).Join(layers.GuestName)
	if marked, _ := os.ReadFile(path); string(marked) == c.ID {
		return nil
	}
	return durable.WriteFile(path, []byte(c.ID), 0o644)
}
