package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/definition"
)

// Validate asks libvirt to work out QEMU's command line. That runs the checks of a define, and most of those
// of a start. It happens only in libvirtd's memory, and does not touch any domain with the same UUID.
func (h *hypervisor) Validate(ctx context.Context, d virt.Definition) error {
	host, err := h.probe(ctx)
	if err != nil {
		return err
	}
	domain, _, err := h.buildDomain(ctx, host, d)
	if err != nil {
		return err
	}
	if err := h.reachCeph(ctx, d.Machine.Images()...); err != nil {
		return err
	}
	definition.AddExtras(domain, d.Machine)
	definition.AddHeadroom(domain, d.Limit)
	// libvirt would make a tap device for each interface, even for a command line that it only prints.
	nics := domain.Devices.Interfaces
	domain.Devices.Interfaces = nil
	text, err := domain.Marshal()
	if err != nil {
		return err
	}
	refusal := host.RefuseFirmware(domain)
	err = h.Call(ctx, func(conn *lv.Libvirt) error {
		if _, err := conn.ConnectDomainXMLToNative("qemu-argv", text, 0); err != nil {
			return err
		}
		for _, nic := range nics {
			if nic.FilterRef == nil {
				continue
			}
			if _, err := conn.NwfilterLookupByName(nic.FilterRef.Filter); err != nil {
				return err
			}
		}
		other, err := conn.DomainLookupByName(domain.Name)
		if err == nil && uuid.UUID(other.UUID).String() != d.ID {
			refusal = cmp.Or(refusal,
				fmt.Errorf("another domain there, %s, has the name %s", uuid.UUID(other.UUID), domain.Name))
		}
		limit, err := maxVCPUs(conn, domain)
		if d.Machine.VCPUs > limit {
			refusal = cmp.Or(refusal,
				fmt.Errorf("it runs at most %d vCPUs on the machine type %s, not %d",
					limit, domain.OS.Type.Machine, d.Machine.VCPUs))
		}
		return err
	})
	_, answered := errors.AsType[lv.Error](err)
	if err != nil && !answered {
		return err
	}
	refusal = cmp.Or(err, refusal)
	if refusal != nil {
		return fault.Hide(fault.Refused, "the host's hypervisor could not run the server", refusal)
	}
	return nil
}

// maxVCPUs counts KVM's limit as well as the machine type's.
func maxVCPUs(conn *lv.Libvirt, domain *libvirtxml.Domain) (int64, error) {
	text, err := conn.ConnectGetDomainCapabilities(nil, lv.OptString{domain.OS.Type.Arch},
		lv.OptString{domain.OS.Type.Machine}, lv.OptString{domain.Type}, 0)
	caps := libvirtxml.DomainCaps{VCPU: &libvirtxml.DomainCapsVCPU{}}
	err = cmp.Or(err, caps.Unmarshal(text))
	return int64(caps.VCPU.Max), err
}
