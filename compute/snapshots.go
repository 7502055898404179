package compute

import "github.com/ferry/ferry/compute/tasks"

func (a *agent) snapshotHandlers() []tasks.Handler { return a.guests.SnapshotHandlers() }
