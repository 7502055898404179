package guest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

const plugPoll = 20 * time.Millisecond

// hotPlug reports what the guest will not do as a problem, and not as a failure, since the conductor has to
// know what the guest holds either way.
func (g *Guest) hotPlug(ctx context.Context, args wire.HotPlugArgs) (result wire.HotPlugResult, err error) {
	c, running, err := g.Load(ctx, args.Copy)
	if err != nil {
		return result, err
	}
	result.Has, result.Running = c.Machine.Compute(), running
	definition := g.definitionOf(c)
	definition.Resizing = true
	edited := g.requireAsDefined(ctx, definition)
	if edited != nil && !isRefusal(edited) {
		return result, edited
	}
	if running {
		if err := g.plug(ctx, c, args.Size, &result); err != nil {
			return result, err
		}
	}
	switch {
	case edited != nil: // A new definition would drop the operator's changes.
		result.Problem = edited.Error()
		return result, nil
	case result.Problem == "", args.AllowMore && args.Size.Within(result.Has):
	case !args.Restart:
		return result, nil
	default:
		if err := g.powerOff(ctx, wire.PowerOffArgs{CopyRef: args.CopyRef, Timeout: args.ShutdownTimeout}); err != nil {
			return result, err
		}
		result = wire.HotPlugResult{}
	}
	if err := g.redefineAs(ctx, c.ID, args.Size); err != nil {
		return result, err
	}
	if !result.Running {
		result.Has, result.Running, result.Restarted = args.Size, args.Restart, args.Restart
		if err := g.Activate(ctx, c.ID, args.Restart); err != nil {
			return result, err
		}
	}
	result.Defined = true
	result.Hardware, err = g.pinOf(c.ID)
	return result, err
}

// redefineAs changes the size at which a copy next starts. The journal follows the hypervisor, so it never has
// a size that the hypervisor has refused.
func (g *Guest) redefineAs(ctx context.Context, copyID string, size vm.Compute) error {
	c, _, err := g.Load(ctx, copyID)
	if err != nil {
		return err
	}
	c.Machine.VCPUs, c.Machine.RAMMiB = size.VCPUs, size.RAMMiB
	pinned, err := g.hypervisor.Define(ctx, g.definitionOf(c))
	if err != nil {
		return err
	}
	return g.Journal.UpdateCopy(&c, func(c *journal.Copy) {
		c.Machine.VCPUs, c.Machine.RAMMiB, c.Machine.Hardware = size.VCPUs, size.RAMMiB, pinned
	})
}

// plug asks a running guest to take a size, and waits for as long as it keeps getting closer.
func (g *Guest) plug(ctx context.Context, c journal.Copy, wanted vm.Compute, result *wire.HotPlugResult) error {
	size, err := g.hypervisor.ReadSize(ctx, g.ID)
	result.Has, result.Problem = size.Has, whyOutOfReach(c.Machine, size, wanted)
	if err != nil || result.Problem != "" {
		return err
	}
	timeout, ramBefore := g.host.LiveResize.Timeout.Duration, size.Has.RAMMiB
	refused := g.hypervisor.RequestMemory(ctx, g.ID, wanted.RAMMiB)
	var seen vm.Compute
	var inUse, askedAt int64
	for deadline := (time.Time{}); refused == nil; {
		// vCPUs are the harder to take back, so they are added only once the guest has begun to take its memory. To
		// wait for all of that would cost a second, since QEMU reports it no more often.
		takesMemory := size.Has.RAMMiB >= wanted.RAMMiB || size.Has.RAMMiB > ramBefore
		due := size.Has.VCPUs > wanted.VCPUs || size.Has.VCPUs < wanted.VCPUs && takesMemory
		// libvirt removes one at a time, and stops at the first that the guest is slow to give back.
		if due && size.Has.VCPUs != askedAt {
			askedAt, refused = size.Has.VCPUs, g.hypervisor.RequestVCPUs(ctx, g.ID, wanted.VCPUs)
		}
		if size.Has != seen {
			seen, deadline = size.Has, time.Now().Add(timeout)
		}
		size, inUse, err = g.readSizeInUse(ctx)
		if err != nil {
			return err
		}
		result.Has, result.Online = size.Has, inUse == size.Has.VCPUs
		if size.Has == wanted && (inUse == 0 || result.Online) {
			return nil
		} else if size.Has == seen && time.Now().After(deadline) {
			break
		} else if err := backoff.Sleep(ctx, plugPoll); err != nil {
			return err
		}
	}
	if fault.Is(refused, fault.Unavailable) {
		return refused
	}
	result.Problem = describeShortfall(size.Has, wanted, inUse, timeout, refused)
	return nil
}

func describeShortfall(has, wanted vm.Compute, inUse int64, timeout time.Duration, refused error) string {
	switch {
	case refused != nil:
		return fmt.Sprintf("the guest has %s, and the hypervisor refused it %s: %v", has, wanted, refused)
	case has == wanted:
		return fmt.Sprintf("the guest has %s, but its agent brings only %d of the vCPUs online", wanted, inUse)
	}
	return fmt.Sprintf("the guest has %s in place of %s, and has not changed that for %s (live_resize.timeout)",
		has, wanted, timeout)
}

// readSizeInUse has the guest agent bring online what is plugged in. It returns 0 vCPUs in use if the guest has
// no agent that can say.
func (g *Guest) readSizeInUse(ctx context.Context) (size virt.LiveSize, vcpus int64, err error) {
	size, err = g.hypervisor.ReadSize(ctx, g.ID)
	if err != nil || !size.Agent {
		return size, 0, err
	}
	vcpus, err = g.hypervisor.BringOnline(ctx, g.ID)
	if isRefusal(err) {
		g.log.InfoContext(ctx, "the guest agent brings nothing online", "server", g.ID, "reason", err)
		return size, 0, nil
	}
	return size, vcpus, err
}

func (g *Guest) growDisks(ctx context.Context, args wire.GrowDisksArgs) (vm.Hardware, error) {
	c, running, err := g.Load(ctx, args.Copy)
	if err != nil {
		return vm.Hardware{}, err
	}
	grow := func(m *vm.Machine) { m.RootBytes, m.EphemeralBytes = args.RootBytes, args.EphemeralBytes }
	grow(&c.Machine)
	err = g.GrowToMachine(ctx, c, running)
	if err == nil {
		err = g.Journal.UpdateCopy(&c, func(c *journal.Copy) { grow(&c.Machine) })
	}
	hardware, pinErr := g.pinOf(c.ID)
	return hardware, cmp.Or(err, pinErr)
}

// GrowToMachine grows each of a copy's disks that is smaller than its machine says.
func (g *Guest) GrowToMachine(ctx context.Context, c journal.Copy, running bool) error {
	dir := g.Files.Dir(c)
	for disk, wanted := range c.Machine.Sizes() {
		size, err := dir.Size(c.Tops[disk])
		switch path := dir.Join(c.Tops[disk]); {
		case err != nil, size >= wanted:
		case running:
			err = g.hypervisor.GrowDisk(ctx, g.ID, path, wanted)
		default:
			if err = g.Files.Link(ctx, c); err == nil {
				err = dir.Tool.Grow(ctx, path, wanted)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *Guest) growFilesystem(ctx context.Context, ref wire.CopyRef) error {
	if _, running, err := g.Load(ctx, ref.Copy); err != nil || !running {
		return cmp.Or(err, error(fault.New(fault.Conflict, "the guest is not running, so its filesystem has not grown")))
	}
	return g.hypervisor.GrowFilesystem(ctx, g.ID)
}
