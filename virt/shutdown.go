package virt

import (
	"context"
	"errors"
	"time"
)

// powerButtonInterval repeats the request, since a guest that is still booting misses it.
const powerButtonInterval = 2 * time.Second

// ShutDown asks a guest to stop, and reports whether it did by the deadline.
func ShutDown(ctx context.Context, h Hypervisor, id string, deadline time.Time) (stopped bool, err error) {
	for time.Now().Before(deadline) {
		// libvirt refuses while the guest is paused or is on its way down; waiting settles both.
		_ = h.PressPowerButton(ctx, id)
		waiting, cancel := context.WithTimeout(ctx, min(powerButtonInterval, time.Until(deadline)))
		err := h.AwaitStop(waiting, id)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err == nil, err
		}
	}
	return false, nil
}
