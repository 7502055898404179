package libvirt

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

const (
	lockPoll = 2 * time.Millisecond
	// exitTimeout is how long QEMU's locks are watched before libvirt is asked again.
	exitTimeout = time.Second
)

// AwaitStop watches QEMU's file locks, because libvirt reports a stop only 200 ms after QEMU has exited. QEMU
// locks the files that it writes to, and drops the last lock only once it has flushed and closed them.
func (h *hypervisor) AwaitStop(ctx context.Context, id string) (time.Time, error) {
	for {
		changed := h.NextChange()
		guest, err := h.inspect(ctx, id)
		if err != nil {
			return time.Time{}, err
		} else if !guest.Running {
			return cmp.Or(h.PoweredOffAt(id), time.Now()), nil
		}
		// Where locking is off, the lack of a lock proves nothing.
		locking := len(guest.Files) > 0 && !slices.ContainsFunc(guest.Files, unlocked)
		if h.PoweredOffAt(id).IsZero() {
			select {
			case <-changed:
			case <-time.After(missedEventPoll):
			case <-ctx.Done():
				return time.Time{}, ctx.Err()
			}
		}
		at := h.PoweredOffAt(id)
		deadline := time.Now().Add(exitTimeout)
		for locking && !at.IsZero() && time.Now().Before(deadline) {
			if !slices.ContainsFunc(guest.Files, func(path string) bool { return !unlocked(path) }) {
				return at, nil
			}
			time.Sleep(lockPoll)
		}
		if err := backoff.Sleep(ctx, lockPoll); err != nil {
			return time.Time{}, err
		}
	}
}

// unlocked reports whether the file surely has no lock on it.
func unlocked(path string) bool {
	locked, err := layers.Locked(path)
	return err == nil && !locked
}

// Inspect waits for libvirt to catch up with a guest that has powered off, which AwaitStop does not.
// By then libvirt has given the guest's files back to their owner.
func (h *hypervisor) Inspect(ctx context.Context, id string) (virt.Guest, error) {
	for deadline := time.Now().Add(h.cfg.Timeout.Duration); ; {
		guest, err := h.inspect(ctx, id)
		if err != nil || !guest.Running || h.PoweredOffAt(id).IsZero() || time.Now().After(deadline) {
			return guest, err
		}
		if err := backoff.Sleep(ctx, jobPoll); err != nil {
			return virt.Guest{}, err
		}
	}
}
