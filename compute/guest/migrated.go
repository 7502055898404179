package guest

import (
	"context"
	"errors"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

// DefineIncoming defines the domain that a live migration is to arrive in. It changes no shared layer,
// because the source is writing to those.
func (g *Guest) DefineIncoming(ctx context.Context, c journal.Copy) (virt.Definition, error) {
	chains, err := g.Files.Chains(c)
	if err := errors.Join(err, g.Files.InheritAuxFiles(ctx, c, true)); err != nil {
		return virt.Definition{}, err
	}
	definition := g.definitionOf(c)
	for i, disk := range definition.Disks {
		chain, layered := chains[disk.Role]
		if !layered {
			continue
		}
		// libvirt sends the checkpoints with the memory, and QEMU refuses one that the file has already.
		if !c.Borrowed {
			if err := g.host.Store.Tool.Track(ctx, disk.File, virt.Tracking{}); err != nil {
				return definition, err
			}
		}
		if chain.Backing.Path != "" {
			definition.Disks[i].Below = []virt.File{chain.Backing}
		}
		definition.Disks[i].Below = slices.Concat(definition.Disks[i].Below, chain.Files[:len(chain.Files)-1])
	}
	return definition, g.define(ctx, c)
}

// stop ends the guest of a sealed or incoming copy.
func (g *Guest) stop(ctx context.Context, c journal.Copy) error {
	if c.Live {
		return g.hypervisor.StopMigrated(ctx, g.ID)
	}
	return g.Kill(ctx)
}

// FinishMigration makes a copy the guest after a live migration, or after the attempt at one. The caller must
// know that the other host will not run the guest. If the guest's QEMU has died, it is booted from the disks.
func (g *Guest) FinishMigration(
	ctx context.Context, args wire.FinishMigrationArgs,
) (result wire.FinishMigrationResult, err error) {
	c, err := g.Journal.RequireCopy(args.Copy)
	if err == nil && c.Role != journal.Active {
		err = g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Role = journal.Active })
	}
	if err == nil {
		err = g.hypervisor.EndMigration(ctx, g.ID)
	}
	if err == nil && args.Restart && c.Live {
		err = g.stop(ctx, c)
	}
	if err != nil {
		return result, err
	}
	result.Restarted, err = g.resumeMigrated(ctx, c, args.Paused)
	if fault.Is(err, fault.Unavailable) {
		return result, err
	} else if err != nil {
		// The server is released all the same, so that it can be unpaused or rebooted.
		result.Problem = err.Error()
	}
	domain, err := g.Inspect(ctx)
	if err == nil && c.Live {
		err = g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Live = false })
	}
	if err != nil {
		return result, err
	}
	result.Running, result.Paused = domain.Running, domain.Paused
	result.Hardware, err = g.pinOf(c.ID)
	return result, err
}

func (g *Guest) resumeMigrated(ctx context.Context, c journal.Copy, paused bool) (restarted bool, err error) {
	domain, err := g.Inspect(ctx)
	if err != nil {
		return false, err
	}
	if domain.Running && g.host.Store.MayBeShared {
		err = g.hypervisor.ReclaimFiles(ctx, domain.Files)
	}
	// QEMU takes its disks back only when the guest runs, so even a paused guest is unpaused for an instant.
	if err == nil && domain.Paused && c.Live {
		err = g.hypervisor.Unpause(ctx, g.ID)
	}
	if err == nil {
		err = g.Activate(ctx, c.ID, true)
	}
	if err == nil && paused {
		err = g.hypervisor.Pause(ctx, g.ID)
	}
	return !domain.Running, err
}
