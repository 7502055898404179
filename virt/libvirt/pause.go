package libvirt

import (
	"context"
	"errors"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/ferry/ferry/virt/libvirt/connection"
)

func (h *hypervisor) Pause(ctx context.Context, id string) error {
	return h.changeUnlessInState(ctx, id, lv.DomainPaused, (*lv.Libvirt).DomainSuspend)
}

func (h *hypervisor) Unpause(ctx context.Context, id string) error {
	return h.changeUnlessInState(ctx, id, lv.DomainRunning, (*lv.Libvirt).DomainResume)
}

func (h *hypervisor) Suspend(ctx context.Context, id string) error {
	return h.ChangeWithin(ctx, id, connection.MemoryCall,
		unlessAlready(false, func(conn *lv.Libvirt, domain lv.Domain) error {
			return conn.DomainManagedSave(domain, uint32(lv.DomainSaveRunning))
		}))
}

func (h *hypervisor) Resume(ctx context.Context, id string) error {
	if err := h.reachCephToStart(ctx, id); err != nil {
		return err
	}
	h.ForgetPowerOff(id)
	return h.ChangeWithin(ctx, id, connection.MemoryCall, unlessAlready(true, (*lv.Libvirt).DomainCreate))
}

func (h *hypervisor) changeUnlessInState(
	ctx context.Context, id string, wanted lv.DomainState, change func(*lv.Libvirt, lv.Domain) error,
) error {
	return h.Change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		state, _, err := conn.DomainGetState(domain, 0)
		if err != nil || lv.DomainState(state) == wanted {
			return err
		}
		return change(conn, domain)
	})
}

func coldBoot(conn *lv.Libvirt, domain lv.Domain) error {
	_, err := conn.DomainCreateWithFlags(domain, uint32(lv.DomainStartForceBoot))
	return err
}

func undefineWithSavedMemory(conn *lv.Libvirt, domain lv.Domain) error {
	const flags = lv.DomainUndefineManagedSave | lv.DomainUndefineKeepNvram |
		lv.DomainUndefineSnapshotsMetadata | lv.DomainUndefineCheckpointsMetadata
	return conn.DomainUndefineFlags(domain, flags)
}

// ResumeAfterIOError relies on QEMU pausing a guest, and keeping its write, when the host's disk is full.
func (h *hypervisor) ResumeAfterIOError(ctx context.Context) error {
	return h.Call(ctx, func(conn *lv.Libvirt) error {
		paused, _, err := conn.ConnectListAllDomains(1, lv.ConnectListDomainsPaused)
		for _, domain := range paused {
			_, reason, stateErr := conn.DomainGetState(domain, 0)
			if stateErr != nil || lv.DomainPausedReason(reason) != lv.DomainPausedIoerror {
				continue
			}
			if copyID, _ := markedCopy(conn, domain); copyID != "" {
				err = errors.Join(err, conn.DomainResume(domain))
			}
		}
		return err
	})
}
