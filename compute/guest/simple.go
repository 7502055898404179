package guest

import (
	"context"

	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// simpleHandlers returns a handler for each of operation.SimpleOperations.
func (h *Host) simpleHandlers() (handlers []tasks.Handler) {
	add := func(action cloud.Action, fn func(*Guest, context.Context, wire.CopyRef) error, failure string) {
		handler := tasks.Action(wire.SimpleTask(action), h.ForTask, fn, failure)
		if operation.Of(action).BesideBackground {
			handler = handler.BesideBackground()
		}
		handlers = append(handlers, handler)
	}
	add(cloud.ActionPause, (*Guest).pause, "the host could not pause the guest")
	add(cloud.ActionUnpause, (*Guest).unpause, "the host could not unpause the guest")
	add(cloud.ActionSuspend, (*Guest).suspend, "the host could not suspend the guest")
	add(cloud.ActionResume, (*Guest).resume, "the host could not resume the guest; a hard reboot starts it afresh")
	return handlers
}

// ifRunning makes the call only if the guest is running. If the guest has just stopped by itself, the next
// heartbeat corrects the server's state.
func (g *Guest) ifRunning(ctx context.Context, ref wire.CopyRef, call func(context.Context, string) error) error {
	_, running, err := g.Load(ctx, ref.Copy)
	if err != nil || !running {
		return err
	}
	return call(ctx, g.ID)
}

func (g *Guest) pause(ctx context.Context, ref wire.CopyRef) error {
	return g.ifRunning(ctx, ref, g.hypervisor.Pause)
}

// unpause boots the guest if a reboot of the host has stopped it meanwhile.
func (g *Guest) unpause(ctx context.Context, ref wire.CopyRef) error {
	if err := g.Activate(ctx, ref.Copy, true); err != nil {
		return err
	}
	return g.hypervisor.Unpause(ctx, g.ID)
}

func (g *Guest) suspend(ctx context.Context, ref wire.CopyRef) error {
	return g.ifRunning(ctx, ref, g.hypervisor.Suspend)
}

func (g *Guest) resume(ctx context.Context, ref wire.CopyRef) error {
	if err := g.Activate(ctx, ref.Copy, false); err != nil {
		return err
	}
	if err := g.NoteRunning(ref.Copy); err != nil {
		return err
	}
	return g.hypervisor.Resume(ctx, g.ID)
}
