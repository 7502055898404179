package compute

import (
	"context"

	"github.com/ferry/ferry/internal/wire"
)

// pause leaves a guest that has just stopped by itself to the next heartbeat.
func (j *job) pause(ctx context.Context, ref wire.CopyRef) error {
	_, running, err := j.load(ctx, ref.Copy)
	if err != nil || !running {
		return err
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
