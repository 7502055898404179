package hostapi

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// A list asks uptimeCalls hosts at once, and waits uptimeWait for them all.
const (
	uptimeCalls = 64
	uptimeWait  = 3 * time.Second
)

// uptimeOf asks a host for its uptime. Clients parse it as the output of uptime(1). Ferry does not count users.
func (a *api) uptimeOf(ctx context.Context, host string) (*string, error) {
	uptime, err := rpc.Call(ctx, a.Node, wire.AgentQueue(host), wire.HostUptime, wire.None{})
	if err != nil {
		return nil, err
	}
	minutes, loads := int(uptime.Up.Minutes()), uptime.Loads
	return new(fmt.Sprintf(" %s up %d days, %2d:%02d,  0 users,  load average: %.2f, %.2f, %.2f\n",
		db.Now().Format(time.TimeOnly), minutes/(24*60), minutes/60%24, minutes%60, loads[0], loads[1], loads[2])), nil
}

// addUptimes fills in the uptimes that detailed views have from 2.88 on. A host that does not answer gets null.
func (a *api) addUptimes(r *nova.Request, views []hypervisorView) {
	if r.Version < 88 {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), uptimeWait)
	defer cancel()
	var calls errgroup.Group
	calls.SetLimit(uptimeCalls)
	for i := range views {
		view := &views[i]
		view.Uptime.Present = true
		if view.State == "up" {
			calls.Go(func() (err error) {
				view.Uptime.Value, err = a.uptimeOf(ctx, view.Hostname)
				return err
			})
		}
	}
	_ = calls.Wait()
}

func (a *api) hypervisorUptime(r *nova.Request) (rest.Reply, error) {
	host, err := a.hostByKey(r, "Hypervisor")
	if err != nil {
		return rest.Reply{}, err
	}
	if !host.Up() {
		return rest.Reply{}, fault.New(fault.Invalid, "Compute service of %s is unavailable at this time.", host.Name)
	}
	uptime, err := a.uptimeOf(r.Context(), host.Name)
	return rest.OK("hypervisor", hypervisorView{
		ID: keyOf(r, &host.Host), Hostname: host.Name, liveness: livenessOf(&host.Host), Uptime: nova.When(true, uptime),
	}), err
}
