package sim

import (
	"cmp"
	"context"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
)

func sizeAtBoot(d virt.Definition) virt.LiveSize {
	has := d.Machine.Compute()
	size := virt.LiveSize{Has: has, Least: has, Most: cmp.Or(d.Limit, has), Agent: d.Machine.Hardware.GuestAgent}
	if size.Most.VCPUs > has.VCPUs {
		size.Least.VCPUs = 1
	}
	return size
}

func (d *domain) liveSize() virt.LiveSize { return cmp.Or(d.Size, sizeAtBoot(d.Definition)) }

// behaves reports whether the server's metadata had this value of sim_hotplug when it was defined: "no_driver"
// for memory, "deaf" to take none all the same, or "greedy" to give nothing back.
func (d *domain) behaves(how string) bool {
	return cmp.Or(d.Definition.Machine.Seed, &vm.Seed{}).Metadata["sim_hotplug"] == how
}

func (h *hypervisor) ReadSize(_ context.Context, id string) (virt.LiveSize, error) {
	d, err := load[domain](h.path(id))
	return d.liveSize(), err
}

func (h *hypervisor) RequestMemory(_ context.Context, id string, ramMiB int64) error {
	return h.change(id, func(d *domain) error {
		d.Size = d.liveSize()
		if !d.behaves("deaf") && (ramMiB > d.Size.Has.RAMMiB || !d.behaves("greedy")) {
			d.Size.Has.RAMMiB = ramMiB
		}
		return nil
	})
}

func (h *hypervisor) RequestVCPUs(_ context.Context, id string, vcpus int64) error {
	return h.change(id, func(d *domain) error {
		d.Size = d.liveSize()
		if vcpus > d.Size.Has.VCPUs || !d.behaves("greedy") {
			d.Size.Has.VCPUs = vcpus
		}
		return nil
	})
}

func (h *hypervisor) HasMemoryDriver(_ context.Context, id string) (bool, error) {
	d, err := load[domain](h.path(id))
	return !d.behaves("no_driver"), err
}

func (h *hypervisor) BringOnline(ctx context.Context, id string) (int64, error) {
	size, err := h.ReadSize(ctx, id)
	return size.Has.VCPUs, err
}

func (h *hypervisor) GrowDisk(ctx context.Context, id, path string, size int64) error {
	return h.change(id, func(*domain) error { return diskTool{}.Grow(ctx, path, size) })
}

// GrowFilesystem has nothing to do, since a simulated disk has none.
func (*hypervisor) GrowFilesystem(context.Context, string) error { return nil }

// BytesWritten counts the one block that a simulated guest writes when it starts.
func (*hypervisor) BytesWritten(context.Context, string) (int64, error) { return blockSize, nil }
