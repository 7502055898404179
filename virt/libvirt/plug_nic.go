package libvirt

import (
	"cmp"
	"context"
	"errors"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

var errUserNIC = fault.New(fault.Conflict,
	"a user-mode interface cannot be added or removed while the guest runs; stop the server first")

// PlugNIC chooses the slot itself, so that the guest has the NIC in the same place after a restart or a move.
func (h *hypervisor) PlugNIC(ctx context.Context, d virt.Definition, mac string) (vm.DeviceAddress, error) {
	nic, _ := d.Machine.NIC(mac)
	host, err := h.probe(ctx)
	if err != nil {
		return nic.Device, err
	}
	s, err := h.readSides(ctx, d.ID)
	if err != nil {
		return nic.Device, err
	}
	if nic.Device, err = s.placeNIC(d.Machine, nic, host.UserNetworking); err != nil {
		return nic.Device, err
	}
	d.Machine = d.Machine.WithNIC(nic)
	wanted, _, err := h.buildDomain(ctx, host, d)
	if err != nil {
		return nic.Device, err
	} else if nic.Device.Bus == vm.UserNetworking {
		return nic.Device, h.setUserNICs(ctx, d.ID, s, wanted)
	}
	definition.AddExtras(wanted, d.Machine)
	element := domainxml.FindInterface(wanted, mac)
	saved := domainxml.FindInterface(s.saved, mac)
	if s.live != nil {
		err := h.plugLive(ctx, d.ID, domainxml.FindInterface(s.live, mac), element)
		if err != nil || saved != nil && domainxml.BridgeOf(saved) == domainxml.BridgeOf(element) {
			return nic.Device, err
		}
	}
	text, err := element.Marshal()
	if err != nil {
		return nic.Device, err
	}
	err = h.Change(ctx, d.ID, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
		if saved == nil {
			err = conn.DomainAttachDeviceFlags(domain, text, uint32(lv.DomainDeviceModifyConfig))
		} else {
			err = conn.DomainUpdateDeviceFlags(domain, text, lv.DomainDeviceModifyConfig)
		}
		if err == nil && nic.Device.Slot == "" {
			s.saved, err = readSaved(conn, domain)
		}
		return err
	})
	if err == nil && nic.Device.Slot == "" {
		nic.Device, _ = domainxml.NICAddress(s.saved, mac)
	}
	return nic.Device, err
}

// placeNIC returns the address that a NIC has, or is to have. With no slot in it, libvirt adds a bus to a stopped guest.
func (s sides) placeNIC(m vm.Machine, nic vm.NIC, userNetworking bool) (vm.DeviceAddress, error) {
	now := cmp.Or(s.live, s.saved)
	address, present := domainxml.NICAddress(now, nic.MAC)
	if !present {
		address = nic.Device
	}
	if address == (vm.DeviceAddress{}) {
		if userNetworking {
			address.Bus = vm.UserNetworking
		}
		address.Slot = domainxml.FreeNICSlot(m, address.Bus, now, s.saved)
	}
	user := address.Bus == vm.UserNetworking
	switch {
	case user && nic.UnderOVN():
		return address, fault.New(fault.Conflict, "a user-mode interface cannot be connected to OVN")
	case present:
	case user && s.live != nil:
		return address, errUserNIC
	case user && m.Hardware.Adopted != nil:
		return address, fault.New(fault.Conflict, "an adopted guest cannot be given a user-mode interface")
	case address.Slot == "" && user:
		return address, fault.New(fault.Conflict, "the guest has no free PCI slot for another interface")
	case address.Slot == "" && s.live != nil:
		return address, fault.New(fault.Conflict,
			"the guest has no free PCI slot for another interface; stop the server, attach it, and start it again")
	}
	return address, nil
}

// plugLive gives a running guest an interface. If it has that already, its tap device is taken to the other bridge.
func (h *hypervisor) plugLive(ctx context.Context, id string, has, wanted *libvirtxml.DomainInterface) error {
	if has == nil {
		text, err := wanted.Marshal()
		if err != nil {
			return err
		}
		return h.Change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
			return conn.DomainAttachDeviceFlags(domain, text, uint32(lv.DomainDeviceModifyLive))
		})
	} else if domainxml.BridgeOf(has) == domainxml.BridgeOf(wanted) {
		return nil
	}
	has.Source, has.VirtualPort = wanted.Source, wanted.VirtualPort
	text, err := has.Marshal()
	if err != nil {
		return err
	}
	err = h.Change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainUpdateDeviceFlags(domain, text, lv.DomainDeviceModifyLive)
	})
	if _, refused := errors.AsType[lv.Error](err); refused {
		return fault.Hide(fault.Conflict,
			"the host's libvirt cannot take a running guest's interface to another bridge; stop the server first", err)
	}
	return err
}

// setUserNICs writes all of a stopped guest's user-mode interfaces, since they are numbered among QEMU's arguments.
func (h *hypervisor) setUserNICs(ctx context.Context, id string, s sides, wanted *libvirtxml.Domain) error {
	if s.live != nil {
		return nil
	}
	s.saved.QEMUCommandline = wanted.QEMUCommandline
	text, err := s.saved.Marshal()
	if err != nil {
		return err
	}
	return h.Change(ctx, id, func(conn *lv.Libvirt, _ lv.Domain) error {
		_, err := conn.DomainDefineXML(text)
		return err
	})
}

func (h *hypervisor) UnplugNIC(ctx context.Context, d virt.Definition, mac string) error {
	s, err := h.readSides(ctx, d.ID)
	if err != nil {
		return ignoreMissing(err)
	}
	if address, _ := domainxml.NICAddress(s.saved, mac); address.Bus != vm.UserNetworking {
		return h.unplug(ctx, d.ID, func(domain *libvirtxml.Domain) device {
			if element := domainxml.FindInterface(domain, mac); element != nil {
				return &libvirtxml.DomainInterface{MAC: element.MAC, Source: element.Source}
			}
			return nil
		}, nil)
	} else if s.live != nil {
		return errUserNIC
	}
	host, err := h.probe(ctx)
	if err != nil {
		return err
	}
	wanted, _, err := h.buildDomain(ctx, host, d)
	if err != nil {
		return err
	}
	return h.setUserNICs(ctx, d.ID, s, wanted)
}
