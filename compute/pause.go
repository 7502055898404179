package compute

import (
	"context"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

func (j *job) pause(ctx context.Context, ref wire.CopyRef) error {
	_, running, err := j.load(ctx, ref.Copy)
	if err != nil {
		return err
	}
	if !running {
		return fault.New(fault.Conflict, "the guest has stopped, so it cannot be paused")
	}
	return j.Hypervisor.Pause(ctx, j.id)
}

// unpause boots a guest that its host's reboot has stopped meanwhile.
func (j *job) unpause(ctx context.Context, ref wire.CopyRef) error {
	if err := j.activate(ctx, ref.Copy, true); err != nil {
		return err
	}
	return j.Hypervisor.Unpause(ctx, j.id)
}

func (j *job) suspend(ctx context.Context, ref wire.CopyRef) error {
	_, running, err := j.load(ctx, ref.Copy)
	if err != nil || !running {
		return err
	}
	return j.Hypervisor.Suspend(ctx, j.id)
}

func (j *job) resume(ctx context.Context, ref wire.CopyRef) error {
	if err := j.activate(ctx, ref.Copy, false); err != nil {
		return err
	}
	if err := j.noteRunning(ref.Copy); err != nil {
		return err
	}
	return j.Hypervisor.Resume(ctx, j.id)
}
