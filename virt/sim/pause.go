package sim

import "context"

func (h *hypervisor) Pause(_ context.Context, id string) error { return h.setPaused(id, true) }

func (h *hypervisor) Unpause(_ context.Context, id string) error { return h.setPaused(id, false) }

func (h *hypervisor) setPaused(id string, paused bool) error {
	return h.change(id, func(d *domain) (err error) {
		d.Paused = paused
		if d.Running && d.Migrated && !paused {
			d.Migrated = false
			_, err = d.write("resume")
		}
		return err
	})
}

func (h *hypervisor) Suspend(_ context.Context, id string) error {
	return h.change(id, func(d *domain) error {
		d.Saved, d.Running = d.Saved || d.Running, false
		return nil
	})
}

func (h *hypervisor) Resume(ctx context.Context, id string) error {
	err := h.change(id, func(d *domain) (err error) {
		if d.Saved {
			if err := h.openImages(d, d.Definition.Machine.Images()...); err != nil {
				return err
			}
			d.Saved, d.Running = false, true
			_, err = d.write("resume")
		}
		return err
	})
	if err != nil {
		return err
	}
	return h.Start(ctx, id)
}
