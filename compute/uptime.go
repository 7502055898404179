package compute

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/wire"
)

func hostUptime(context.Context, wire.None) (wire.Uptime, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	uptime := wire.Uptime{Up: time.Duration(info.Uptime) * time.Second}
	for i, load := range info.Loads {
		uptime.Loads[i] = float64(load) / (1 << unix.SI_LOAD_SHIFT)
	}
	return uptime, err
}
