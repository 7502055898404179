package sim

import (
	"context"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostfacts"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/virt"
)

// ListForeign treats a domain with no copy id as one that is not Ferry's.
func (h *hypervisor) ListForeign(ctx context.Context) (found []virt.Foreign, err error) {
	guests, err := h.List(ctx)
	for _, guest := range guests {
		if guest.Copy != "" {
			continue
		}
		root, err := diskTool{}.Header(guest.Files[0])
		if err != nil {
			return nil, err
		}
		found = append(found, virt.Foreign{
			Domain: vm.Domain{
				ID:      guest.ID,
				Name:    guest.ID,
				Running: guest.Running,
				VCPUs:   1,
				RAMMiB:  512,
				Disks:   map[string]int64{vm.RootDisk: root.Size},
			},
			AdoptedFiles: virt.AdoptedFiles{
				Disks: map[string][]virt.File{vm.RootDisk: {{Path: guest.Files[0], Format: cloud.Qcow2}}},
			},
		})
	}
	return found, err
}

func (h *hypervisor) Mark(
	_ context.Context, id, copyID string, machine vm.Machine, _ virt.AdoptedFiles,
) (vm.Hardware, error) {
	machine.Hardware.Definition = hostfacts.SimulatedHypervisor
	return machine.Hardware, h.change(id, func(d *domain) error {
		d.Definition.Copy, d.Definition.Machine = copyID, machine
		return nil
	})
}

func (h *hypervisor) Unmark(_ context.Context, id string, _ virt.AdoptedFiles) error {
	return ignoreMissing(h.change(id, func(d *domain) error {
		d.Definition.Copy = ""
		return nil
	}))
}
