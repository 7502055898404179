package compute

import (
	"github.com/ferry/ferry/compute/backup"
	"github.com/ferry/ferry/compute/tasks"
)

func (a *agent) backupHandlers() []tasks.Handler { return []tasks.Handler{backup.Handler(a.guests)} }
