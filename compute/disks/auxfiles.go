package disks

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/virt/configdrive"
	"github.com/ferry/ferry/virt/layers"
)

// AuxFile is the path of one of the files that a copy has beside its layers, such as its swap or its UEFI
// variables.
func (f Files) AuxFile(c journal.Copy, role string) string {
	return cmp.Or(c.Adopted.AuxFiles[role], filepath.Join(f.store.Instances, c.Dir, layers.AuxName(role, c.ID)))
}

// AuxRoles lists the roles of a copy's auxiliary files. It includes the UEFI variables and the TPM's state
// even before the guest's first start has made them.
func AuxRoles(c journal.Copy) []string {
	roles := slices.Clone(c.Machine.Hardware.AuxFiles)
	for _, disk := range c.Machine.Disks() {
		if disk.IsAuxFile() {
			roles = append(roles, disk.Name)
		}
	}
	if c.Machine.Hardware.UEFI {
		roles = append(roles, layers.NVRAM)
	}
	if c.HasTPM() {
		roles = append(roles, layers.TPM)
	}
	slices.Sort(roles)
	return slices.Compact(roles)
}

func auxNames(c journal.Copy) (names []string) {
	roles := AuxRoles(c)
	if c.Rescue != nil {
		roles = append(roles, rescueRoles...)
	}
	for _, role := range roles {
		names = append(names, layers.AuxName(role, c.ID))
	}
	return names
}

// createAuxFiles makes the files that are never sent to another host: the swap and the config drive.
func (f Files) createAuxFiles(ctx context.Context, c journal.Copy) error {
	if size := c.Machine.SwapBytes; size > 0 {
		if err := f.store.Tool.CreateSwap(ctx, f.AuxFile(c, layers.Swap), size); err != nil {
			return err
		}
	}
	return f.CreateConfigDrive(ctx, c)
}

// CreateConfigDrive makes a copy's config drive, or replaces that of a stopped guest.
func (f Files) CreateConfigDrive(ctx context.Context, c journal.Copy) error {
	if c.Machine.Seed == nil {
		return nil
	}
	files, err := configdrive.Files(f.journal.ServerID, c.Machine)
	if err != nil {
		return err
	}
	return f.store.Tool.CreateCD(ctx, f.AuxFile(c, layers.ConfigDrive), configdrive.Label, files)
}

// InheritAuxFiles gives c duplicates of the auxiliary files of the copy that it replaces in its directory, so
// that a revert finds the old files unchanged. Files that the guest writes to are duplicated only once the
// old guest is off.
func (f Files) InheritAuxFiles(ctx context.Context, c journal.Copy, guestIsOff bool) error {
	if c.Replaces == "" {
		return nil
	}
	old, known := f.journal.FindCopy(c.Replaces)
	if !known {
		old = journal.Copy{ID: c.Replaces, Dir: c.Dir}
	}
	for _, role := range c.Machine.Hardware.AuxFiles {
		from, to := f.AuxFile(old, role), f.AuxFile(c, role)
		if Exists(to) || layers.GuestWrites(role) && (!guestIsOff || !Exists(from)) {
			continue
		}
		if err := layers.CopyFile(ctx, from, to); err != nil {
			return err
		}
	}
	return nil
}
