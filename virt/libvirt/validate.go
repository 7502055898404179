package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
)

// Validate has libvirt work out QEMU's command line. That takes the definition through the checks of a define
// and most of those of a start, in libvirtd's memory only, and apart from any domain of the same UUID.
func (h *hypervisor) Validate(ctx context.Context, d virt.Definition) error {
	host, err := h.probe(ctx)
	if err != nil {
		return err
	}
	domain, _, err := host.buildDomain(ctx, d)
	if err != nil {
		return err
	}
	addExtras(domain, d.Machine)
	// libvirt would make a tap device for each interface, even for a command line that it only prints.
	nics := domain.Devices.Interfaces
	domain.Devices.Interfaces = nil
	text, err := domain.Marshal()
	if err != nil {
		return err
	}
	refusal := host.refuseFirmware(domain)
	err = h.call(ctx, func(conn *lv.Libvirt) error {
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
		if other, err := conn.DomainLookupByName(domain.Name); err == nil && uuid.UUID(other.UUID).String() != d.ID {
			refusal = cmp.Or(refusal, fmt.Errorf("another domain there, %s, has the name %s", uuid.UUID(other.UUID), domain.Name))
		}
		limit, err := maxVCPUs(conn, domain)
		if d.Machine.VCPUs > limit {
			refusal = cmp.Or(refusal, fmt.Errorf("it runs at most %d vCPUs on the machine type %s, not %d", limit, domain.OS.Type.Machine, d.Machine.VCPUs))
		}
		return err
	})
	if _, answered := errors.AsType[lv.Error](err); err != nil && !answered {
		return err
	}
	if refusal = cmp.Or(err, refusal); refusal != nil {
		return fault.Hide(fault.Refused, "the host's hypervisor could not run the server", refusal)
	}
	return nil
}

// maxVCPUs counts KVM's limit as well as the machine type's.
func maxVCPUs(conn *lv.Libvirt, domain *libvirtxml.Domain) (int64, error) {
	text, err := conn.ConnectGetDomainCapabilities(nil, lv.OptString{domain.OS.Type.Arch}, lv.OptString{domain.OS.Type.Machine}, lv.OptString{domain.Type}, 0)
	caps := libvirtxml.DomainCaps{VCPU: &libvirtxml.DomainCapsVCPU{}}
	err = cmp.Or(err, caps.Unmarshal(text))
	return int64(caps.VCPU.Max), err
}

func (p *hostInfo) refuseFirmware(domain *libvirtxml.Domain) error {
	path := loaderPath(domain)
	if path == "" {
		return nil
	}
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("its firmware is missing: %w", err)
	}
	formats := []string{domain.OS.Loader.Format, cmp.Or(domain.OS.NVRam, &libvirtxml.DomainNVRam{}).Format}
	if p.libvirtVersion < firmwareFormatsSince && (formats[0] == string(cloud.Qcow2) || formats[1] == string(cloud.Qcow2)) {
		return fmt.Errorf("its firmware %s or its variables are in qcow2, which a libvirt before 9.2 would take for raw", path)
	}
	return nil
}
