package compute

import (
	"context"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// register calls rejoin, and keeps trying for as long as the hypervisor or the conductor is out of reach.
func (a *agent) register(ctx context.Context) error {
	delay := backoff.Delay{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	for {
		err := a.rejoin(ctx)
		if !fault.Is(err, fault.Unavailable) {
			return err
		}
		if delay.Wait(ctx) != nil {
			return ctx.Err()
		}
		a.log.Info("waiting to register", "reason", err)
	}
}

// rejoin sends the first heartbeat, updates the journal from the hypervisor, and learns which tasks are no
// longer valid. It starts and deletes no guest: a task that was cut short is sent again, and one that was
// given up meanwhile is refused from now on.
func (a *agent) rejoin(ctx context.Context) error {
	report, err := a.describe(ctx)
	if err == nil {
		err = a.sendHeartbeat(ctx, report, true)
	}
	if err != nil {
		return err
	}
	request := wire.RejoinRequest{Host: a.identity.Name}
	for _, entry := range a.guests.Journal.Entries() {
		if len(entry.Copies()) == 0 {
			continue
		}
		request.Servers = append(request.Servers, entry.ServerID)
		// A snapshot or a merge may have ended in the hypervisor, and not yet in the journal.
		g := a.guests.Guest(entry.ServerID)
		_, err := g.Inspect(ctx)
		if fault.Is(err, fault.Unavailable) {
			return err
		} else if err == nil {
			err = g.Files.RecordLayers()
		}
		if err != nil {
			a.log.Warn("a guest differs from the journal; see `ferry doctor`", "server", g.ID, "error", err)
		}
	}
	reply, err := rpc.Call(ctx, a.node, wire.ConductorQueue, wire.Rejoin, request)
	a.tasks.SetLowestFences(reply)
	return err
}
