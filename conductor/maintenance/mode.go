package maintenance

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/move"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/wire"
)

// maxRestartReason is the width of the column that stores it.
const maxRestartReason = 1000

// whyNotLive returns, for each running server that cannot move live to any host, the reason.
func (s *Service) whyNotLive(
	ctx context.Context, mode hostop.Mode, servers []*serverdb.Server,
) (map[string]string, error) {
	reasons, byHost := map[string]string{}, map[string][]*serverdb.Server{}
	for _, server := range servers {
		if server.Running && mode != hostop.ModeAuto && mode != hostop.ModeLive {
			reasons[server.ID] = "the mode is cold"
		} else if server.Running {
			byHost[server.Host] = append(byHost[server.Host], server)
		}
	}
	if len(byHost) == 0 {
		return reasons, nil
	}
	known, err := hosts.ListByName(s.db.Read(ctx), slices.Collect(maps.Keys(byHost))...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Bus.ResponseTimeout.Duration/4)
	defer cancel()
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(maxConcurrentEstimates)
	for _, host := range known {
		asking.Go(func() error {
			found := s.whyNotLiveOn(ctx, host.Host, byHost[host.Name])
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(reasons, found)
			return nil
		})
	}
	return reasons, asking.Wait()
}

func (s *Service) whyNotLiveOn(ctx context.Context, host hostdb.Host, running []*serverdb.Server) map[string]string {
	reasons := map[string]string{}
	var candidates []string
	for _, server := range running {
		if why := move.WhyNotLive(server, host); why != "" {
			reasons[server.ID] = why
		} else {
			candidates = append(candidates, server.ID)
		}
	}
	if len(candidates) > 0 && host.Up() {
		maps.Copy(reasons, s.mover.Blockers(ctx, host.Name, candidates))
	}
	return reasons
}

// restartObstacle says why a running server that cannot move live must not move cold either, or returns "".
func restartObstacle(server *serverdb.Server, mode hostop.Mode, whyNotLive string) string {
	against := move.WhyNotCold(server)
	switch {
	case mode == hostop.ModeLive:
		against = "the mode is live"
	case server.VMState == cloud.Paused:
		against = "it is paused, and would lose its memory"
	case against == "":
		return ""
	}
	return fmt.Sprintf("It cannot move live: %s. It cannot be restarted: %s.", whyNotLive, against)
}

// fallBackToCold turns the live moves that the scheduler has refused into cold ones, where that is allowed. It
// reports whether it has changed any.
func (plan *movePlan) fallBackToCold(assignments []wire.Assignment, mode hostop.Mode) (changed bool) {
	for _, assignment := range assignments {
		id, serverMove := assignment.ServerID, plan.drafts[assignment.ServerID]
		if assignment.Refusal == "" || !serverMove.Live || restartObstacle(plan.servers[id], mode, "") != "" {
			continue
		}
		serverMove.Live = false
		serverMove.RestartReason = fmt.Sprintf("%.*s", maxRestartReason, "no host can take it live. "+assignment.Refusal)
		at := slices.IndexFunc(plan.request.Servers, func(p wire.Placement) bool { return p.ServerID == id })
		plan.drafts[id], plan.request.Servers[at], changed = serverMove, plan.coldRequests[id], true
	}
	return changed
}
