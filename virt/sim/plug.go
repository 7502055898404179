package sim

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// PlugDisk has a running guest write a block to its new disk.
func (h *hypervisor) PlugDisk(_ context.Context, definition virt.Definition, name string) (vm.DeviceAddress, error) {
	disk, _ := definition.Machine.Disk(name)
	definition = h.withImages(definition)
	return disk.Device, h.change(definition.ID, func(d *domain) error {
		named := func(disk virt.Disk) bool { return disk.Role == name }
		at := slices.IndexFunc(definition.Disks, named)
		if at < 0 {
			return fmt.Errorf("the definition has no disk %s", name)
		} else if slices.ContainsFunc(d.Definition.Disks, named) {
			return nil
		}
		if d.Running {
			if err := h.openImages(d, disk.Volume.Image); err != nil {
				return err
			}
		}
		d.Definition.Machine = d.Definition.Machine.WithDisk(disk)
		d.Definition.Disks = append(d.Definition.Disks, definition.Disks[at])
		if !d.Running || d.Paused || disk.Volume.ReadOnly {
			return nil
		}
		_, err := addBlock(definition.Disks[at].Path, "attach")
		return err
	})
}

// UnplugDisk fails for a paused guest, and for one whose server had the metadata sim_hotplug=greedy.
func (h *hypervisor) UnplugDisk(_ context.Context, id string, disk vm.Disk) error {
	return ignoreMissing(h.change(id, func(d *domain) error {
		named := func(own virt.Disk) bool { return own.Role == disk.Name }
		if slices.ContainsFunc(d.Definition.Disks, named) && d.Running && (d.Paused || d.behaves("greedy")) {
			return virt.ErrNotReleased
		} else if d.Running && d.isRemote(disk.Name) {
			if err := h.pool.reach(); err != nil {
				return err
			}
		}
		d.Definition.Machine = d.Definition.Machine.WithoutDisk(disk.Name)
		d.Definition.Disks = slices.DeleteFunc(d.Definition.Disks, named)
		return nil
	}))
}

// PlugNIC does not take a running guest to another bridge if its server had the metadata sim_hotplug=greedy.
func (h *hypervisor) PlugNIC(_ context.Context, definition virt.Definition, mac string) (vm.DeviceAddress, error) {
	nic, _ := definition.Machine.NIC(mac)
	return nic.Device, h.change(definition.ID, func(d *domain) error {
		if has, present := d.Definition.Machine.NIC(mac); present && has.Bridge != nic.Bridge && d.Running &&
			d.behaves("greedy") {
			return fault.New(fault.Conflict,
				"the running guest's interface cannot go to another bridge; stop the server first")
		}
		d.Definition.Machine = d.Definition.Machine.WithNIC(nic)
		return nil
	})
}

// UnplugNIC fails when UnplugDisk does.
func (h *hypervisor) UnplugNIC(_ context.Context, definition virt.Definition, mac string) error {
	return ignoreMissing(h.change(definition.ID, func(d *domain) error {
		if _, present := d.Definition.Machine.NIC(mac); present && d.Running && (d.Paused || d.behaves("greedy")) {
			return virt.ErrNotReleased
		}
		d.Definition.Machine = d.Definition.Machine.WithoutNIC(mac)
		return nil
	}))
}

// NICs lists those of a guest under an agent's state path.
func NICs(statePath, id string) ([]vm.NIC, error) {
	d, err := load[domain](filepath.Join(statePath, "sim", id+".json"))
	return d.Definition.Machine.Hardware.NICs, err
}
