package guest

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// restrain calls fn, which may freeze, pause or export a running guest once it has recorded that in the copy's
// Restraints. Whatever is recorded is undone afterwards, or else by ReleaseRestraints.
func (g *Guest) restrain(ctx context.Context, copyID string, fn func() error) error {
	defer g.host.lockRestraints(g.ID, true)()
	if err := g.release(ctx, copyID); err != nil {
		g.log.WarnContext(ctx, "the guest is still held back", "server", g.ID, "error", err)
	}
	defer func() {
		if err := g.release(context.WithoutCancel(ctx), copyID); err != nil {
			g.log.WarnContext(ctx, "the guest is still held back", "server", g.ID, "error", err)
		}
	}()
	return fn()
}

// lockRestraints returns nil if it was not to wait, and a task is restraining the guest.
func (h *Host) lockRestraints(serverID string, wait bool) (unlock func()) {
	stored, _ := h.restraining.LoadOrStore(serverID, &sync.Mutex{})
	mutex := stored.(*sync.Mutex)
	if wait {
		mutex.Lock()
	} else if !mutex.TryLock() {
		return nil
	}
	return mutex.Unlock
}

// ReleaseRestraints undoes those that a crash of the agent, or a guest that did not answer, has left.
func (h *Host) ReleaseRestraints(ctx context.Context) {
	restrained := func(c journal.Copy) bool { return c.Restraints != journal.Restraints{} }
	h.mendIdle(ctx, restrained, (*Guest).release, "the guest is still held back")
}

// mendIdle calls mend for each copy that needs it, unless a task is restraining its guest. It logs a failure.
func (h *Host) mendIdle(
	ctx context.Context, needs func(journal.Copy) bool, mend func(*Guest, context.Context, string) error, failure string,
) {
	for serverID, c := range h.Journal.Copies() {
		if !needs(c) {
			continue
		}
		if unlock := h.lockRestraints(serverID, false); unlock != nil {
			err := mend(h.Guest(serverID), ctx, c.ID)
			unlock()
			if err != nil && ctx.Err() == nil {
				h.Log.WarnContext(ctx, failure, "server", serverID, "error", err)
			}
		}
	}
}

func (g *Guest) setRestraint(copyID string, set func(*journal.Restraints)) error {
	return g.Journal.UpdateCopy(&journal.Copy{ID: copyID}, func(c *journal.Copy) { set(&c.Restraints) })
}

func (g *Guest) release(ctx context.Context, copyID string) error {
	if c, _ := g.Journal.FindCopy(copyID); c.Restraints == (journal.Restraints{}) {
		return nil
	}
	c, running, err := g.Load(ctx, copyID)
	if err != nil {
		return err
	}
	left := c.Restraints
	undo := func(restraint *bool, call func(context.Context, string) error) {
		if *restraint && running {
			failure := call(ctx, g.ID)
			*restraint, err = failure != nil, errors.Join(err, failure)
		} else {
			*restraint = false
		}
	}
	// The guest is paused while it gets a new top layer, which another host must be able to find before it is used.
	if left.Paused {
		if err := g.Files.RecordTops(c, nil); err != nil {
			return err
		}
	}
	undo(&left.Paused, g.hypervisor.Unpause)
	undo(&left.Frozen, g.hypervisor.Thaw)
	undo(&left.Exported, g.hypervisor.EndExport)
	if c.Restraints.Exported && !left.Exported {
		err = errors.Join(err, g.removeScratch(c))
	}
	if left == c.Restraints {
		return err
	}
	return errors.Join(err, g.setRestraint(copyID, func(r *journal.Restraints) { *r = left }))
}

// whileFrozen calls fn with the filesystems frozen if the guest agent can do that, and otherwise says why not.
// Call it within restrain. exporting records that fn begins an export.
func (g *Guest) whileFrozen(
	ctx context.Context, copyID string, exporting bool, fn func() error,
) (whyNot string, _ error) {
	size, err := g.hypervisor.ReadSize(ctx, g.ID)
	domain, inspectErr := g.Inspect(ctx)
	switch {
	case err != nil || inspectErr != nil:
		return "", cmp.Or(err, inspectErr)
	case domain.Paused:
		whyNot = "the guest was paused"
	case !size.Agent:
		whyNot = "no guest agent was connected"
	}
	freezing := whyNot == ""
	if freezing || exporting {
		err := g.setRestraint(copyID, func(r *journal.Restraints) {
			r.Frozen, r.Exported = r.Frozen || freezing, r.Exported || exporting
		})
		if err != nil {
			return "", err
		}
	}
	if !freezing {
		return whyNot, fn()
	}
	if err := g.hypervisor.Freeze(ctx, g.ID); fault.Is(err, fault.Unavailable) {
		return "", err
	} else if err != nil {
		whyNot = "the guest agent could not freeze them: " + wire.Truncate(err.Error())
	}
	err = fn()
	// If this fails, the record stays, and the thaw is tried again.
	if g.hypervisor.Thaw(context.WithoutCancel(ctx), g.ID) == nil {
		err = errors.Join(err, g.setRestraint(copyID, func(r *journal.Restraints) { r.Frozen = false }))
	}
	return whyNot, err
}
