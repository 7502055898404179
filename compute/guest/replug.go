package guest

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/virt"
)

// noteUnplug records whether the guest may yet release a device. It returns the outcome of the request to unplug it.
func (g *Guest) noteUnplug(c *journal.Copy, device string, outcome error) error {
	pending := errors.Is(outcome, virt.ErrNotReleased)
	if outcome != nil && !pending || pending == slices.Contains(c.Unplugging, device) {
		return outcome
	}
	return cmp.Or(g.Journal.UpdateCopy(c, func(c *journal.Copy) {
		c.Unplugging = slices.DeleteFunc(slices.Clone(c.Unplugging), func(name string) bool { return name == device })
		if pending {
			c.Unplugging = append(c.Unplugging, device)
		}
	}), outcome)
}

// ReplugDevices gives guests the disks and the NICs back that they have released too late. A request to unplug cannot
// be withdrawn, and the owner has been told that the device stays attached.
func (h *Host) ReplugDevices(ctx context.Context) {
	asked := func(c journal.Copy) bool { return len(c.Unplugging) > 0 && c.Role == journal.Active }
	h.mendIdle(ctx, asked, (*Guest).replug, "the guest may lack a volume or an interface that is attached")
}

func (g *Guest) replug(ctx context.Context, copyID string) error {
	c, running, err := g.Load(ctx, copyID)
	for _, device := range c.Unplugging {
		_, isDisk := c.Machine.Disk(device)
		_, isNIC := c.Machine.NIC(device)
		switch {
		case err != nil:
		case running && isDisk:
			_, err = g.hypervisor.PlugDisk(ctx, g.definitionOf(c), device)
		case running && isNIC:
			_, err = g.hypervisor.PlugNIC(ctx, g.definitionOf(c), device)
		default:
			err = g.noteUnplug(&c, device, nil)
		}
	}
	return err
}
