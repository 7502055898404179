package compute

import (
	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/wire"
)

func (a *agent) imageHandlers() []tasks.Handler {
	return []tasks.Handler{
		tasks.Method(wire.UploadImage, a.guests.ForTask, (*guest.Guest).UploadImage,
			"the host could not copy the disk into the image"),
		tasks.Action(wire.AbortUpload, a.guests.ForTask, (*guest.Guest).AbortUpload,
			"the host could not delete its file of the image"),
	}
}
