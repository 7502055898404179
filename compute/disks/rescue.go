package disks

import (
	"context"
	"errors"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt/configdrive"
	"github.com/ferry/ferry/virt/layers"
)

// A rescued guest has a config drive and UEFI variables of its own. Its firmware would otherwise drop the boot entries
// of the disks that it does not boot from.
const (
	rescueConfigDrive = vm.RescueDisk + "." + layers.ConfigDrive
	rescueNVRAM       = vm.RescueDisk + "." + layers.NVRAM
)

var rescueRoles = []string{vm.RescueDisk, rescueConfigDrive, rescueNVRAM}

// RescueFiles maps roles to the files that a rescued guest has, besides or in place of its own.
func (f Files) RescueFiles(c journal.Copy) map[string]string {
	files := map[string]string{vm.RescueDisk: f.AuxFile(c, vm.RescueDisk)}
	if c.Machine.Seed != nil {
		files[layers.ConfigDrive] = f.AuxFile(c, rescueConfigDrive)
	}
	if slices.Contains(AuxRoles(c), layers.NVRAM) {
		files[layers.NVRAM] = f.AuxFile(c, rescueNVRAM)
	}
	return files
}

// CreateRescue makes a copy's rescue disk and its config drive. The base must have been fetched.
func (f Files) CreateRescue(ctx context.Context, c journal.Copy, adminPass string) error {
	if err := f.RemoveRescue(c); err != nil {
		return err
	}
	const sector = 512
	base := c.Rescue.Base
	size := (base.VirtualSize + sector - 1) / sector * sector
	err := f.store.Tool.CreateLayer(ctx, f.AuxFile(c, vm.RescueDisk), f.store.Bases.File(base), size)
	if err != nil || c.Machine.Seed == nil {
		return err
	}
	machine := c.Machine.WithSeed(func(seed *vm.Seed) { seed.AdminPass = adminPass })
	files, err := configdrive.Files(f.journal.ServerID, machine)
	if err != nil {
		return err
	}
	return f.store.Tool.CreateCD(ctx, f.AuxFile(c, rescueConfigDrive), configdrive.Label, files)
}

// RemoveRescue deletes the files of a copy's rescue.
func (f Files) RemoveRescue(c journal.Copy) (err error) {
	for _, role := range rescueRoles {
		err = errors.Join(err, durable.Remove(f.AuxFile(c, role)))
	}
	return err
}
