package compute

import "github.com/ferry/ferry/compute/tasks"

func (a *agent) backupHandlers() []tasks.Handler { return nil }
