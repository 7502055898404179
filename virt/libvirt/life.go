package libvirt

import (
	"context"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/ferry/ferry/internal/cloud/hostop"
)

// ShowsLife goes by QEMU's own count of writes, which begins at the guest's start.
func (h *hypervisor) ShowsLife(ctx context.Context, id string, sign hostop.LifeCheckKind) (alive bool, err error) {
	err = h.onDomain(ctx, id, func(conn *lv.Libvirt, domain lv.Domain) error {
		if sign == hostop.LifeByAgent {
			_, _, silent := conn.DomainGetTime(domain, 0)
			alive = silent == nil
			return nil
		}
		live, err := readDomain(conn, domain)
		if err != nil {
			return err
		}
		for _, disk := range live.Devices.Disks { // by name, since the total counts the firmware's variables too
			if disk.Device != "disk" {
				continue
			}
			_, _, writes, _, _, err := conn.DomainBlockStats(domain, disk.Target.Dev)
			if alive = writes > 0; alive || err != nil {
				return err
			}
		}
		return nil
	})
	return alive, err
}
