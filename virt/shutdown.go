package virt

import (
	"context"
	"errors"
	"time"
)

// powerButtonInterval repeats the request, since a guest that is still booting misses it.
const powerButtonInterval = 2 * time.Second

// ShutDown asks a guest to stop, and returns when it did; the zero time if not by the deadline.
func ShutDown(ctx context.Context, h Hypervisor, id string, deadline time.Time) (stopped time.Time, err error) {
	for time.Now().Before(deadline) {
		// libvirt refuses while the guest is paused or is on its way down; waiting settles both.
		_ = h.PressPowerButton(ctx, id)
		waiting, cancel := context.WithTimeout(ctx, min(powerButtonInterval, time.Until(deadline)))
		stopped, err := h.AwaitStop(waiting, id)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return stopped, err
		}
	}
	return time.Time{}, nil
}
