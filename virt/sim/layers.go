package sim

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ferry/ferry/virt"
)

func (h *hypervisor) SnapshotDisks(ctx context.Context, id string, layers map[string]string) error {
	return h.changeDisks(id, func(disk *virt.File) error {
		top, ok := layers[disk.Path]
		if !ok {
			return nil
		}
		header, err := diskTool{}.Header(disk.Path)
		if err == nil {
			err = cmp.Or(createLayer(top, disk.Path, header.Size), diskTool{}.InheritCheckpoints(ctx, top, *disk))
		}
		disk.Path = top
		return err
	})
}

// MergeLayers copies and switches in one change, so there is no moment before the switch.
func (h *hypervisor) MergeLayers(ctx context.Context, id, top, into string, _ func() error, _ virt.Progress) error {
	return h.changeDisks(id, func(disk *virt.File) error {
		if disk.Path != top {
			return nil
		}
		disk.Path = into
		return diskTool{}.Commit(ctx, top, into)
	})
}

func (h *hypervisor) PullLayers(_ context.Context, id, top, base string, _ virt.Progress) error {
	return h.changeDisks(id, func(disk *virt.File) error {
		if disk.Path != top {
			return nil
		}
		merged, _, err := flatten(top)
		if err != nil {
			return err
		}
		return changeLayer(top, func(l *layer) { l.Blocks, l.Backing = merged.Blocks, base })
	})
}

func (h *hypervisor) changeDisks(id string, fn func(*virt.File) error) error {
	return h.change(id, func(d *domain) (err error) {
		for i := range d.Definition.Disks {
			err = errors.Join(err, fn(&d.Definition.Disks[i].File))
		}
		return err
	})
}

func (h *hypervisor) CopyTop(
	ctx context.Context,
	id, top, to string,
	beforeSwitch func() error,
	_ virt.Progress,
) error {
	if err := beforeSwitch(); err != nil {
		return err
	}
	return h.changeDisks(id, func(disk *virt.File) error {
		if disk.Path != top {
			return nil
		}
		old, err := load[layer](top)
		if err != nil {
			return err
		}
		disk.Path = to
		return changeLayer(to, func(l *layer) { l.Blocks, l.Checkpoints = old.Blocks, old.Checkpoints })
	})
}

func (*hypervisor) KnowsTops(context.Context, string) (bool, error) { return true, nil }

func (h *hypervisor) WritesTo(ctx context.Context, id, path string) (bool, error) {
	guest, err := h.Inspect(ctx, id)
	return slices.Contains(guest.Files, path), err
}
