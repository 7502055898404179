package libvirt

import (
	"context"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/virt"
)

const (
	// missedEventPoll is the safety net for a lifecycle event that was lost with its connection.
	missedEventPoll = 500 * time.Millisecond
	jobPoll         = 20 * time.Millisecond
)

func readDomain(conn *lv.Libvirt, domain lv.Domain) (*libvirtxml.Domain, error) {
	return readXML(conn, domain, 0)
}

func readXML(conn *lv.Libvirt, domain lv.Domain, flags lv.DomainXMLFlags) (*libvirtxml.Domain, error) {
	text, err := conn.DomainGetXMLDesc(domain, flags)
	if err != nil {
		return nil, err
	}
	parsed := &libvirtxml.Domain{Devices: &libvirtxml.DomainDeviceList{}}
	return parsed, parsed.Unmarshal(text)
}

// running counts a paused domain too: it still holds its disks.
func running(domain *libvirtxml.Domain) bool { return domain.ID != nil && *domain.ID >= 0 }

func guestOf(domain *libvirtxml.Domain) virt.Guest {
	guest := virt.Guest{ID: domain.UUID, Copy: copyOf(domain), Running: running(domain)}
	for _, disk := range domain.Devices.Disks {
		if path := pathOf(disk.Source); path != "" && disk.Device == "disk" {
			guest.Files = append(guest.Files, path)
		}
	}
	return guest
}

func (h *hypervisor) List(ctx context.Context) (guests []virt.Guest, err error) {
	err = h.call(ctx, func(conn *lv.Libvirt) error {
		domains, _, err := conn.ConnectListAllDomains(1, 0)
		if err != nil {
			return err
		}
		for _, domain := range domains {
			parsed, err := readDomain(conn, domain)
			if lv.IsNotFound(err) {
				continue
			} else if err != nil {
				return err
			}
			guest := guestOf(parsed)
			if guest.Copy == "" {
				guest.Uses = foreignUse(conn, domain, parsed, guest.Files)
			}
			guests = append(guests, guest)
		}
		return nil
	})
	return guests, err
}

func foreignUse(conn *lv.Libvirt, domain lv.Domain, parsed *libvirtxml.Domain, files []string) cloud.Resources {
	var uses cloud.Resources
	if parsed.VCPU != nil && parsed.Memory != nil { // libvirt always reports memory in KiB
		uses.VCPUs, uses.RAMMiB = int64(parsed.VCPU.Value), int64(parsed.Memory.Value>>10)
	}
	for _, file := range files {
		if _, capacity, _, err := conn.DomainGetBlockInfo(domain, file, 0); err == nil {
			uses.DiskGiB += cloud.WholeGiB(int64(capacity))
		}
	}
	return uses
}

func (h *hypervisor) inspect(ctx context.Context, id string) (virt.Guest, error) {
	for {
		var guest virt.Guest
		job := int32(lv.DomainJobNone)
		err := h.onDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
			// An agent that died may have left a snapshot running. This fails for a stopped domain.
			if kind, _, _, _, _, _, _, _, _, _, _, _, err := conn.DomainGetJobInfo(domain); err == nil {
				job = kind
			}
			parsed, err := readDomain(conn, domain)
			if err == nil {
				guest = guestOf(parsed)
			}
			return err
		})
		if err != nil || job == int32(lv.DomainJobNone) {
			return guest, ignoreMissing(err)
		}
		if err := backoff.Sleep(ctx, jobPoll); err != nil {
			return virt.Guest{}, err
		}
	}
}

func (h *hypervisor) Undefine(ctx context.Context, id string) error {
	return ignoreMissing(h.onDomain(ctx, id, undefineWithSavedMemory))
}

func (h *hypervisor) Start(ctx context.Context, id string) error {
	h.forgetPowerOff(id)
	return h.unlessAlready(ctx, id, true, bootAfresh)
}

func (h *hypervisor) PressPowerButton(ctx context.Context, id string) error {
	return h.unlessAlready(ctx, id, false, func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainShutdownFlags(domain, lv.DomainShutdownAcpiPowerBtn)
	})
}

func (h *hypervisor) Kill(ctx context.Context, id string) error {
	return ignoreMissing(h.unlessAlready(ctx, id, false, (*lv.Libvirt).DomainDestroy))
}

// unlessAlready forgives a change of power that failed if the domain is in the wanted state all the same.
func (h *hypervisor) unlessAlready(ctx context.Context, id string, on bool, change func(*lv.Libvirt, lv.Domain) error) error {
	return h.onDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		err := change(conn, domain)
		if err == nil {
			return nil
		}
		active, askErr := conn.DomainIsActive(domain)
		if askErr != nil || (active == 1) == on {
			return askErr
		}
		return err
	})
}

func ignoreMissing(err error) error {
	if lv.IsNotFound(err) {
		return nil
	}
	return err
}
