package compute

import "github.com/ferry/ferry/compute/tasks"

func (a *agent) rebuildHandlers() []tasks.Handler { return a.guests.RebuildHandlers() }
