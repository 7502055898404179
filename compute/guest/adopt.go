package guest

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/bases"
	"github.com/ferry/ferry/virt/layers"
)

// ListForeignDomains describes the guests that are not Ferry's.
func (h *Host) ListForeignDomains(ctx context.Context, _ wire.None) ([]vm.Domain, error) {
	found, err := h.Hypervisor.ListForeign(ctx)
	domains := make([]vm.Domain, len(found))
	for i, f := range found {
		domains[i] = f.Domain
	}
	return domains, err
}

// adopt journals the copy before it marks the domain. The files count as Ferry's only once the copy's
// hardware is pinned.
func (g *Guest) adopt(ctx context.Context, args wire.NewCopy) (_ vm.Machine, err error) {
	c, known := g.Journal.FindCopy(args.Copy)
	if !known {
		c, err = g.describeAdopted(ctx, args)
		if err != nil {
			return c.Machine, err
		}
		c, err = g.Journal.AddCopy(c)
		if err != nil {
			return c.Machine, err
		}
	}
	if err := os.MkdirAll(g.Files.Dir(c).Path, 0o711); err != nil {
		return c.Machine, err
	}
	hardware, err := g.hypervisor.Mark(ctx, g.ID, c.ID, c.Machine, c.Adopted)
	if err == nil {
		err = g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Machine.Hardware = hardware })
	}
	return c.Machine, err
}

func (g *Guest) describeAdopted(ctx context.Context, args wire.NewCopy) (journal.Copy, error) {
	c := journal.Copy{
		ID: args.Copy, Role: journal.Active, Machine: args.Machine, Tops: map[string]string{}, MayHaveRun: true,
	}
	found, err := g.hypervisor.ListForeign(ctx)
	at := slices.IndexFunc(found, func(f virt.Foreign) bool { return f.ID == g.ID })
	switch {
	case err != nil:
		return c, err
	case at < 0 || !maps.Equal(found[at].Domain.Disks, args.Machine.Hardware.Adopted):
		return c, fault.New(fault.Conflict, "the domain has changed or gone since it was looked at")
	case found[at].Refusal != "":
		return c, fault.Hide(fault.Conflict, "the domain cannot be adopted", errors.New(found[at].Refusal))
	}
	c.Adopted = found[at].AdoptedFiles
	for disk := range c.Adopted.Disks {
		c.Tops[disk] = layers.Name(disk, 0)
	}
	if c.Adopted.Base.Path != "" {
		c.Machine.Base, err = bases.Identify(ctx, c.Adopted.Base, "")
	}
	return c, err
}

func (g *Guest) disown(ctx context.Context, ref wire.CopyRef) error {
	c, known := g.Journal.FindCopy(ref.Copy)
	if !known {
		return nil
	}
	if err := g.hypervisor.Unmark(ctx, g.ID, c.Adopted); err != nil {
		return err
	}
	return g.Files.Disown(c)
}
