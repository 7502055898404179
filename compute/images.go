package compute

import (
	"context"

	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/wire"
)

func (a *agent) imageHandlers() []tasks.Handler {
	return []tasks.Handler{
		tasks.New(wire.UploadImage, "the host could not copy the disk into the image", a.uploadImage),
		tasks.Action(wire.AbortUpload, a.guests.ForTask, (*guest.Guest).AbortUpload,
			"the host could not delete its file of the image"),
	}
}

// uploadImage takes its time on a simulated host too, since clients expect to see an image being saved.
func (a *agent) uploadImage(
	ctx context.Context, task tasks.Task, args wire.UploadImageArgs,
) (wire.UploadImageResult, error) {
	if a.guests.Simulated {
		if err := backoff.Sleep(ctx, a.cfg.Sim.UploadTime.Duration); err != nil {
			return wire.UploadImageResult{}, err
		}
	}
	return a.guests.ForTask(task).UploadImage(ctx, args)
}
