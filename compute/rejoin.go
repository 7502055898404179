package compute

import (
	"context"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// rejoin brings a starting agent level with its host and with the conductor. It starts and deletes no
// guest: a task that was cut short is sent again, and one that was given up meanwhile is now refused.
func (a *agent) rejoin(ctx context.Context) error {
	report, err := a.describe(ctx)
	if err == nil {
		err = a.beat(ctx, report, true)
	}
	if err != nil {
		return err
	}
	request := wire.RejoinRequest{Host: a.identity.Name}
	for _, s := range a.knownServers() {
		if len(s.copies()) == 0 {
			continue
		}
		request.Servers = append(request.Servers, s.id)
		// A freeze or a merge may have ended in the hypervisor, and not yet in the journal.
		if _, err := s.guest(ctx); fault.Is(err, fault.Unavailable) {
			return err
		} else if err != nil {
			a.log.Warn("a domain differs from the journal; see `ferry doctor`", "server", s.id, "error", err)
		}
	}
	floors, err := rpc.Call(ctx, a.node, wire.ConductorQueue, wire.Rejoin, request)
	for id, floor := range floors.Fences {
		s := a.server(id)
		s.mu.Lock()
		s.floor = floor
		s.mu.Unlock()
	}
	return err
}
