package libvirt

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

// sides are a domain as it next starts, and as it runs. live is nil for a stopped one.
type sides struct{ saved, live *libvirtxml.Domain }

func (h *hypervisor) readSides(ctx context.Context, id string) (s sides, err error) {
	err = h.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		s.saved, err = readDomain(conn, domain)
		if err == nil && definition.IsRunning(s.saved) {
			s.live = s.saved
			s.saved, err = readSaved(conn, domain)
		}
		return err
	})
	return s, err
}

// find returns the disk's element on each side, or nil where it is missing.
func (s sides) find(disk vm.Disk) (saved, live *libvirtxml.DomainDisk) {
	if s.live != nil {
		live = domainxml.FindVolume(s.live, disk)
	}
	return domainxml.FindVolume(s.saved, disk), live
}

// PlugDisk chooses the slot itself, so that the guest has the disk in the same place after a restart.
func (h *hypervisor) PlugDisk(ctx context.Context, d virt.Definition, name string) (vm.DeviceAddress, error) {
	disk, _ := d.Machine.Disk(name)
	s, err := h.readSides(ctx, d.ID)
	if err != nil {
		return disk.Device, err
	}
	saved, live := s.find(disk)
	if present := cmp.Or(live, saved); present != nil {
		disk.Device = domainxml.AddressOf(present)
	}
	var flags lv.DomainDeviceModifyFlags
	if saved == nil {
		flags |= lv.DomainDeviceModifyConfig
	}
	if live == nil && s.live != nil {
		flags |= lv.DomainDeviceModifyLive
		if err := h.reachCeph(ctx, disk.Volume.Image); err != nil {
			return disk.Device, err
		}
	}
	if flags == 0 {
		return disk.Device, nil
	}
	if disk.Device.Slot == "" {
		disk.Device.Slot = domainxml.FreeSlot(d.Machine, disk, cmp.Or(s.live, s.saved), s.saved)
	}
	if disk.Device.Slot == "" && disk.Device.Bus == "virtio" && s.live != nil {
		return disk.Device, fault.New(fault.Conflict,
			"the guest has no free PCI slot for another disk; stop the server, attach the volume, and start it again")
	}
	text, err := h.renderDisk(ctx, d, disk, cmp.Or(s.live, s.saved))
	if err != nil {
		return disk.Device, err
	}
	err = h.Change(ctx, d.ID, func(conn *lv.Libvirt, domain lv.Domain) error {
		err := conn.DomainAttachDeviceFlags(domain, text, uint32(flags))
		if err == nil && disk.Device.Slot == "" {
			s.saved, err = readSaved(conn, domain)
		}
		return err
	})
	if saved, _ = s.find(disk); saved != nil {
		disk.Device = domainxml.AddressOf(saved)
	}
	return disk.Device, err
}

// renderDisk returns a disk's element as Define would write it, so that Changes finds no difference.
func (h *hypervisor) renderDisk(
	ctx context.Context, d virt.Definition, disk vm.Disk, beside *libvirtxml.Domain,
) (string, error) {
	host, err := h.probe(ctx)
	if err != nil {
		return "", err
	}
	domain, _, err := h.buildDomain(ctx, host, d)
	if err != nil {
		return "", err
	}
	definition.AddExtras(domain, d.Machine)
	element := domainxml.FindVolume(domain, disk)
	if element == nil {
		return "", fmt.Errorf("the machine has no volume %s", disk.Name)
	}
	domainxml.SetSlot(element, disk.Device.Slot)
	if first := beside.Devices.Disks; len(first) > 0 && first[0].Driver != nil && disk.Device.Bus == "virtio" &&
		d.Machine.Hardware.Adopted == nil {
		element.Driver.Queues = first[0].Driver.Queues
	}
	return element.Marshal()
}

func (h *hypervisor) UnplugDisk(ctx context.Context, id string, disk vm.Disk) error {
	find := func(domain *libvirtxml.Domain) device {
		element := domainxml.FindVolume(domain, disk)
		if element == nil {
			return nil
		}
		// libvirt finds a disk by its target alone.
		return &libvirtxml.DomainDisk{Device: element.Device, Source: domainxml.FileSource(""), Target: element.Target}
	}
	return h.unplug(ctx, id, find, func() error { return h.reachCeph(ctx, disk.Volume.Image) })
}

// device is an element that libvirt can attach or detach.
type device interface{ Marshal() (string, error) }

// unplug changes the saved definition last, so a guest that keeps the device also has it after a restart. libvirt
// waits some seconds for the guest, and then returns with no error. A guest that is still booting misses the request,
// so it is repeated. check, if set, runs before a running guest is first asked.
func (h *hypervisor) unplug(
	ctx context.Context, id string, find func(*libvirtxml.Domain) device, check func() error,
) error {
	deadline := time.Now().Add(h.cfg.DetachTimeout.Duration)
	for asked := false; ; asked = true {
		s, err := h.readSides(ctx, id)
		if err != nil {
			return ignoreMissing(err)
		}
		inUse := s.live != nil && find(s.live) != nil
		switch {
		case !inUse && find(s.saved) == nil:
			return nil
		case !inUse:
			return h.detach(ctx, id, find(s.saved), lv.DomainDeviceModifyConfig)
		case asked && time.Now().After(deadline):
			return fmt.Errorf("%w within %s (libvirt.device_detach_timeout)", virt.ErrNotReleased, h.cfg.DetachTimeout)
		case !asked && check != nil:
			if err := check(); err != nil {
				return err
			}
		}
		err = h.detach(ctx, id, find(s.live), lv.DomainDeviceModifyLive)
		// QEMU refuses a request while an earlier one is pending.
		if err != nil && strings.Contains(err.Error(), "already in the process of unplug") {
			err = backoff.Sleep(ctx, missedEventPoll)
		}
		if err != nil {
			// The guest may have answered an earlier request, or have stopped, just now.
			now, readErr := h.readSides(ctx, id)
			if readErr != nil || now.live != nil && find(now.live) != nil {
				return err
			}
		}
	}
}

func (h *hypervisor) detach(ctx context.Context, id string, element device, side lv.DomainDeviceModifyFlags) error {
	text, err := element.Marshal()
	if err != nil {
		return err
	}
	detach := func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainDetachDeviceFlags(domain, text, uint32(side))
	}
	if side == lv.DomainDeviceModifyLive {
		return h.ChangeWithin(ctx, id, connection.SlowCall, detach)
	}
	return h.Change(ctx, id, detach)
}
