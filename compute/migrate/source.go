package migrate

import (
	"context"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// Pre-copy stops when little is left to send, when the last round did not shrink the remainder enough, or
// after maxRounds.
const (
	smallRemainder = 4 << 20
	minShrink      = 0.75
	maxRounds      = 12
)

func (m *move) sendBase(ctx context.Context, args wire.SendArgs) (wire.SendResult, error) {
	c, _, err := m.guest.Load(ctx, args.Copy)
	if err != nil {
		return wire.SendResult{}, err
	}
	u := m.uploadTo(args.Peer)
	err = u.send(ctx, []namedFile{{baseName, m.files.Dir(c).Base.Path}})
	return u.sent, err
}

// precopy snapshots the disks and sends the layers that have stopped changing, round after round. There is
// always at least one round, so that the destination has rebased and grown the overlay before the guest
// stops.
func (m *move) precopy(ctx context.Context, args wire.SendArgs) (wire.SendResult, error) {
	u := m.uploadTo(args.Peer)
	if !m.service.Precopy {
		return u.sent, nil
	}
	var lastRemainder int64
	for round := 0; ; round++ {
		c, running, err := m.guest.Load(ctx, args.Copy)
		if err != nil || !running {
			return u.sent, err
		}
		if err := u.sendLayers(ctx, c, false); err != nil {
			return u.sent, err
		}
		var tops []virt.File
		for disk, top := range c.Tops {
			if u.sends(c, disk) {
				tops = append(tops, m.files.Dir(c).Layer(top))
			}
		}
		remainder, err := layers.Allocated(tops...)
		if err != nil || !worthAnotherRound(round, remainder, lastRemainder) {
			return u.sent, err
		}
		lastRemainder = remainder
		if err := m.guest.SnapshotDisks(ctx, c); err != nil {
			return u.sent, err
		}
	}
}

func worthAnotherRound(roundsDone int, remainder, lastRemainder int64) bool {
	return roundsDone == 0 || roundsDone < maxRounds && remainder > smallRemainder &&
		float64(remainder) <= minShrink*float64(lastRemainder)
}

// resizeInstance seals the copy, stops the guest and sends the remaining layers. The seal comes first, so
// that nothing but a recorded undo or revert can start the guest here again.
func (m *move) resizeInstance(
	ctx context.Context, args wire.ResizeInstanceArgs,
) (result wire.ResizeInstanceResult, err error) {
	c, running, err := m.guest.Load(ctx, args.Copy)
	// The pre-copy may have taken hours, in which somebody could have edited the domain.
	if err == nil && c.Role.MayStart() {
		err = m.guest.RequireUnchanged(ctx, c)
	}
	if err != nil {
		return result, err
	}
	began := time.Now()
	err = m.journal.UpdateCopy(&c, func(c *journal.Copy) {
		c.Seal()
		c.MayHaveRun, c.StopBy = false, began.Add(args.Timeout)
	})
	stopped := began
	if err == nil && running {
		stopped, err = m.stopGuest(ctx, &c, args)
	}
	// Inspect waits until libvirt knows that the guest is off. By then swtpm has written its last state, and
	// libvirt has restored the files' ownership, which matters if the new copy is to start on the same files.
	if err == nil && (c.HasTPM() || args.Peer == nil) {
		_, err = m.guest.Inspect(ctx)
	}
	if err == nil {
		err = m.guest.SaveTPM(ctx, c)
	}
	if err == nil && args.Peer != nil {
		u := m.uploadTo(*args.Peer)
		err = u.sendLayers(ctx, c, true)
		result.Layers, result.SendResult = u.delivered, u.sent
		result.RootStays = !u.sends(c, vm.RootDisk)
	}
	result.Shutdown, result.Off, result.Forced = stopped.Sub(began), time.Since(stopped), c.Forced
	return result, err
}

func (m *move) stopGuest(
	ctx context.Context, c *journal.Copy, args wire.ResizeInstanceArgs,
) (stopped time.Time, err error) {
	stopped, err = m.guest.ShutDown(ctx, c.StopBy)
	if err != nil || !stopped.IsZero() {
		return stopped, err
	}
	if args.NoForce {
		return stopped, fault.New(fault.Conflict, "the guest did not shut down within %s, and its power was not to be cut",
			args.Timeout)
	}
	if err := m.journal.UpdateCopy(c, func(c *journal.Copy) { c.Forced = true }); err != nil {
		return stopped, err
	}
	return time.Now(), m.guest.Kill(ctx)
}
