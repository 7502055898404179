package virt

import (
	"context"
	"errors"
	"time"
)

// powerButtonInterval is how often the request is repeated, since a guest that is still booting misses it.
const powerButtonInterval = 2 * time.Second

// ShutDown asks a guest to power off, and returns when it did so. It returns the zero time if the guest still
// runs at the deadline.
func ShutDown(ctx context.Context, h Hypervisor, id string, deadline time.Time) (stopped time.Time, err error) {
	for time.Now().Before(deadline) {
		// The error is ignored. libvirt refuses while the guest is paused or already shutting down, and in both
		// cases the right thing is to wait.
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
