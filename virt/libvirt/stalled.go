package libvirt

import (
	"context"
	"errors"

	lv "github.com/digitalocean/go-libvirt"
)

// ResumeStalled relies on QEMU pausing a guest, and keeping its write, when the host's disk is full.
func (h *hypervisor) ResumeStalled(ctx context.Context) error {
	return h.call(ctx, func(conn *lv.Libvirt) error {
		paused, _, err := conn.ConnectListAllDomains(1, lv.ConnectListDomainsPaused)
		for _, domain := range paused {
			parsed, readErr := readDomain(conn, domain)
			_, reason, stateErr := conn.DomainGetState(domain, 0)
			if readErr == nil && stateErr == nil && copyOf(parsed) != "" && lv.DomainPausedReason(reason) == lv.DomainPausedIoerror {
				err = errors.Join(err, conn.DomainResume(domain))
			}
		}
		return err
	})
}
