package libvirt

import (
	"context"

	lv "github.com/digitalocean/go-libvirt"
)

func (h *hypervisor) Pause(ctx context.Context, id string) error {
	return h.unlessIn(ctx, id, lv.DomainPaused, (*lv.Libvirt).DomainSuspend)
}

func (h *hypervisor) Unpause(ctx context.Context, id string) error {
	return h.unlessIn(ctx, id, lv.DomainRunning, (*lv.Libvirt).DomainResume)
}

func (h *hypervisor) Suspend(ctx context.Context, id string) error {
	return h.changeWithin(ctx, id, memoryCall, unlessAlready(false, func(conn *lv.Libvirt, domain lv.Domain) error {
		return conn.DomainManagedSave(domain, uint32(lv.DomainSaveRunning))
	}))
}

func (h *hypervisor) Resume(ctx context.Context, id string) error {
	h.forgetPowerOff(id)
	return h.changeWithin(ctx, id, memoryCall, unlessAlready(true, (*lv.Libvirt).DomainCreate))
}

func (h *hypervisor) unlessIn(ctx context.Context, id string, wanted lv.DomainState, change func(*lv.Libvirt, lv.Domain) error) error {
	return h.change(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		if state, _, err := conn.DomainGetState(domain, 0); err != nil || lv.DomainState(state) == wanted {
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
	return conn.DomainUndefineFlags(domain, lv.DomainUndefineManagedSave|lv.DomainUndefineKeepNvram|lv.DomainUndefineSnapshotsMetadata|lv.DomainUndefineCheckpointsMetadata)
}
