package libvirt

import (
	"context"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/ferry/ferry/virt"
)

// heartbeatTimeout is how long a heartbeat waits for one of libvirtd's ordinary workers. A burst of calls
// can find libvirtd with only five, and it starts no more while calls are queued, so one hung guest may hold them all.
const heartbeatTimeout = 2 * time.Second

// freshOrCached returns what fresh finds, or else what is known already. fresh runs on, once at a time, for a later caller.
func freshOrCached[T any](ctx context.Context, h *hypervisor, name string, fresh, known func(context.Context) (T, error)) (T, error) {
	result := h.refreshing.DoChan(name, func() (any, error) { return fresh(context.WithoutCancel(ctx)) })
	select {
	case r := <-result:
		value, _ := r.Val.(T)
		return value, r.Err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	case <-time.After(heartbeatTimeout):
		return known(ctx)
	}
}

func (h *hypervisor) Overview(ctx context.Context) ([]virt.Guest, error) {
	return freshOrCached(ctx, h, "overview", func(ctx context.Context) ([]virt.Guest, error) { return h.list(ctx, false) }, h.lastOverview)
}

// lastOverview makes one request, which libvirtd's priority workers serve. A guest that has been
// started or stopped since it was read may run another copy, so its copy is left out.
func (h *hypervisor) lastOverview(ctx context.Context) (guests []virt.Guest, err error) {
	h.mu.Lock()
	listed := h.listed
	h.mu.Unlock()
	if listed == nil {
		return h.list(ctx, false)
	}
	err = h.call(ctx, func(conn *lv.Libvirt) error {
		domains, _, err := conn.ConnectListAllDomains(1, 0)
		for _, domain := range domains {
			guest, last := bareGuest(domain), listed[domain.UUID]
			if guest.Uses = last.Uses; last.run == domain.ID {
				guest.Copy = last.Copy
			}
			guests = append(guests, guest)
		}
		return err
	})
	return guests, err
}
