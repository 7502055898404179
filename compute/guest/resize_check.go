package guest

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// CheckLiveResize also checks that the guest could start again at the new size.
func (h *Host) CheckLiveResize(ctx context.Context, query wire.LiveResizeQuery) (wire.LiveResizeCheck, error) {
	err := h.Guest(query.ServerID).checkLiveResize(ctx, query)
	if isRefusal(err) {
		return wire.LiveResizeCheck{Refusal: wire.Truncate(fault.From(err).For(false))}, nil
	}
	return wire.LiveResizeCheck{}, err
}

func isRefusal(err error) bool { return fault.Is(err, fault.Conflict) || fault.Is(err, fault.Refused) }

func (g *Guest) checkLiveResize(ctx context.Context, query wire.LiveResizeQuery) error {
	c, running, err := g.Load(ctx, query.Copy)
	if err != nil || !running {
		return cmp.Or(err, error(fault.New(fault.Conflict, "the guest is not running")))
	}
	size, err := g.hypervisor.ReadSize(ctx, g.ID)
	if err != nil {
		return err
	}
	wanted := query.Machine.Compute()
	if why := whyOutOfReach(c.Machine, size, wanted); why != "" {
		return fault.New(fault.Conflict, "%s", why)
	} else if query.GrowFilesystem && !size.Agent {
		return fault.New(fault.Conflict, "growing its filesystem needs QEMU's guest agent, which is not running in it")
	}
	if wanted.RAMMiB != size.Has.RAMMiB {
		if has, err := g.hypervisor.HasMemoryDriver(ctx, g.ID); err != nil || !has {
			return cmp.Or(err, error(fault.New(fault.Conflict,
				"the guest has not loaded a driver for added memory (virtio_mem), or is still booting")))
		}
	}
	if err := cmp.Or(g.RequireUnchanged(ctx, c), g.RequireGrowable(c, query.Machine.Sizes())); err != nil {
		return err
	}
	c.Machine = query.Machine
	return g.Validate(ctx, c)
}

// RequireGrowable refuses a copy whose disks QEMU could not grow to these sizes.
func (g *Guest) RequireGrowable(c journal.Copy, sizes map[string]int64) error {
	chains, err := g.Files.Chains(c)
	for disk, chain := range chains {
		if err := layers.CheckGrowth(chain.Files, sizes[disk]); err != nil {
			return fault.Hide(fault.Conflict, "the server's "+disk+" disk cannot grow as it is", err)
		}
	}
	return err
}

// whyOutOfReach says why a running guest cannot be given a size, or returns "".
func whyOutOfReach(machine vm.Machine, size virt.LiveSize, wanted vm.Compute) string {
	const restart = "it gets new headroom at its next start, within the host's [live_resize] settings"
	whyNoVCPUs, whyNoRAM := machine.WhyNoHeadroom()
	switch {
	case wanted.VCPUs > size.Most.VCPUs:
		return fmt.Sprintf("its headroom for vCPUs ends at %d, short of %d; %s", size.Most.VCPUs, wanted.VCPUs,
			cmp.Or(whyNoVCPUs, restart))
	case wanted.RAMMiB > size.Most.RAMMiB:
		return fmt.Sprintf("its headroom for memory ends at %d MiB, short of %d; %s", size.Most.RAMMiB, wanted.RAMMiB,
			cmp.Or(whyNoRAM, restart))
	case wanted.VCPUs < size.Least.VCPUs:
		return "its vCPUs cannot be unplugged, since " + cmp.Or(whyNoVCPUs, "it is emulated or started with no headroom")
	case wanted.RAMMiB < size.Least.RAMMiB:
		return fmt.Sprintf("it started with %d MiB of memory, and can give back only what was added since",
			size.Least.RAMMiB)
	case (wanted.RAMMiB-size.Least.RAMMiB)%virt.MemoryBlockMiB != 0:
		return fmt.Sprintf("its memory changes only in steps of %d MiB", virt.MemoryBlockMiB)
	}
	return ""
}

// CountWrites counts a block again each time that the guest rewrites it.
func (h *Host) CountWrites(ctx context.Context, query wire.GuestQuery) (int64, error) {
	return h.Hypervisor.BytesWritten(ctx, query.ServerID)
}
