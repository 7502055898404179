package libvirt

import (
	"context"
	"fmt"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/libvirt/connection"
	"github.com/ferry/ferry/virt/libvirt/definition"
	"github.com/ferry/ferry/virt/libvirt/migration"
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

func guestOf(domain *libvirtxml.Domain) virt.Guest {
	guest := virt.Guest{ID: domain.UUID, Copy: definition.CopyOf(domain), Running: definition.IsRunning(domain)}
	for _, disk := range domain.Devices.Disks {
		if disk.Serial != "" && uuid.Validate(disk.Serial) == nil {
			guest.Volumes = append(guest.Volumes, disk.Serial)
		}
		path := domainxml.PathOf(disk.Source)
		if path != "" && disk.Device == "disk" {
			guest.Files = append(guest.Files, path)
			for store := disk.BackingStore; store != nil && domainxml.PathOf(store.Source) != ""; store = store.BackingStore {
				guest.Backing = append(guest.Backing, domainxml.PathOf(store.Source))
			}
		}
	}
	return guest
}

// inspect waits until the domain has no job, so that the files which it returns are not about to change. A
// migration changes none.
func (h *hypervisor) inspect(ctx context.Context, id string) (virt.Guest, error) {
	timeout := connection.SlowCall * h.cfg.Timeout.Duration
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		var guest virt.Guest
		var settled bool
		err := h.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) (err error) {
			// An agent that died may have left a snapshot job running.
			busy, direction := migration.Job(conn, domain)
			settled = !busy || direction != migration.None
			guest, err = readState(conn, domain, direction)
			return err
		})
		if err != nil || settled {
			return guest, ignoreMissing(err)
		}
		if err := backoff.Sleep(ctx, jobPoll); err != nil {
			return virt.Guest{}, err
		}
	}
	return virt.Guest{}, connection.GuestHung(
		fmt.Errorf("libvirt has been busy with the guest for %s; `virsh domjobinfo` says with what", timeout),
	)
}

func readState(conn *lv.Libvirt, domain lv.Domain, direction migration.Direction) (guest virt.Guest, err error) {
	// From libvirt 11, the XML of a guest that is arriving cannot be read until it has arrived.
	if direction == migration.Incoming {
		guest = bareGuest(domain)
		guest.Running, guest.Paused = true, true
		guest.Copy, err = markedCopy(conn, domain)
		return guest, err
	}
	parsed, err := readDomain(conn, domain)
	if err != nil {
		return guest, err
	}
	guest = guestOf(parsed)
	if guest.Running {
		state, _, err := conn.DomainGetState(domain, 0)
		guest.Paused = lv.DomainState(state) == lv.DomainPaused
		return guest, err
	}
	saved, err := conn.DomainHasManagedSaveImage(domain, 0)
	guest.Suspended = saved == 1
	return guest, err
}

func (h *hypervisor) Undefine(ctx context.Context, id string) error {
	return ignoreMissing(h.Change(ctx, id, undefineWithSavedMemory))
}

func (h *hypervisor) Start(ctx context.Context, id string) error {
	if err := h.reachCephToStart(ctx, id); err != nil {
		return err
	}
	h.ForgetPowerOff(id)
	return h.Change(ctx, id, unlessAlready(true, coldBoot))
}

func (h *hypervisor) PressPowerButton(ctx context.Context, id string) error {
	return h.OnDomain(ctx, id, unlessAlready(false, func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainShutdownFlags(domain, lv.DomainShutdownAcpiPowerBtn)
	}))
}

func (h *hypervisor) Kill(ctx context.Context, id string) error {
	destroy := unlessAlready(false, (*lv.Libvirt).DomainDestroy)
	// A change that hangs on the guest's QEMU ends only when QEMU is killed, so the first kill does not wait
	// for it. That change may be a start, so the kill is repeated after it.
	domain, err := connection.DomainOf(id)
	if err == nil && h.UnfinishedChange(id) != nil {
		err := h.Call(ctx, func(conn *lv.Libvirt) error { return destroy(conn, domain) })
		if ignoreMissing(err) != nil {
			return err
		}
	}
	return ignoreMissing(h.Change(ctx, id, destroy))
}

// unlessAlready ignores the error of a power change if the domain is in the wanted state all the same.
func unlessAlready(on bool, change connection.DomainCall) connection.DomainCall {
	return func(conn *lv.Libvirt, domain lv.Domain) error {
		err := change(conn, domain)
		if err == nil {
			return nil
		}
		active, askErr := conn.DomainIsActive(domain)
		if askErr != nil || (active == 1) == on {
			return askErr
		}
		return err
	}
}

func ignoreMissing(err error) error {
	if lv.IsNotFound(err) {
		return nil
	}
	return err
}

// ShowsLife asks the guest agent for the time, or reads QEMU's count of disk writes since the guest's start.
func (h *hypervisor) ShowsLife(ctx context.Context, id string, check hostop.LifeCheckKind) (alive bool, err error) {
	err = h.OnDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		if check == hostop.LifeByAgent {
			_, _, agentErr := conn.DomainGetTime(domain, 0)
			alive = agentErr == nil
			return nil
		}
		live, err := readDomain(conn, domain)
		if err != nil {
			return err
		}
		// Each disk is asked by name, since the domain's total includes writes to the firmware's variables.
		for _, disk := range live.Devices.Disks {
			if disk.Device != "disk" {
				continue
			}
			_, _, writes, _, _, err := conn.DomainBlockStats(domain, disk.Target.Dev)
			alive = writes > 0
			if alive || err != nil {
				return err
			}
		}
		return nil
	})
	return alive, err
}
