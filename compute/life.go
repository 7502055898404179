package compute

import (
	"context"
	"net"
	"time"

	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
)

const knockPatience = 2 * time.Second

// probeLife knocks from here, since a conductor need not be on the guests' networks.
func (a *agent) probeLife(ctx context.Context, query wire.LifeQuery) (bool, error) {
	if guest, err := a.Hypervisor.Inspect(ctx, query.ServerID); err != nil || !guest.Running {
		return false, err
	}
	if query.Kind != hostop.LifeByTCP || a.cfg.Compute.Driver == config.DriverSim {
		return a.Hypervisor.ShowsLife(ctx, query.ServerID, query.Kind)
	}
	conn, _ := (&net.Dialer{Timeout: knockPatience}).DialContext(ctx, "tcp", query.Address.String())
	if conn == nil {
		return false, nil
	}
	return true, conn.Close()
}
