package compute

import "github.com/ferry/ferry/compute/tasks"

func (a *agent) imageHandlers() []tasks.Handler { return nil }
