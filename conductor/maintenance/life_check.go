package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/ferry/ferry/catalog/hostops"
	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/wire"
)

var errHostDown = errors.New("the host is down")

// checkLife runs each server's life check. It stores the decision to confirm or to revert before that is
// carried out, so that a conductor which takes over cannot decide differently.
func (g *moveGroup) checkLife(ctx context.Context) error {
	for i := range g.moves {
		problem, err := g.awaitLife(ctx, &g.moves[i])
		if err != nil {
			return err
		} else if problem != "" {
			return g.enterWithProblem(ctx, hostop.MoveReverting, i,
				problem+", so the move was reverted. Its newer disk is quarantined; see `ferry doctor`.", false)
		}
	}
	return g.enter(ctx, hostop.MoveConfirming, nil)
}

// awaitLife returns a problem if the guest fails its life check. The check fails only on a probe that began
// after the timeout, so that an outage of Ferry itself reverts no move. If the probes themselves keep
// failing, it gives up after a further hostTimeout.
func (g *moveGroup) awaitLife(ctx context.Context, serverMove *hostdb.ServerMove) (problem string, err error) {
	delay := backoff.Delay{Min: 100 * time.Millisecond, Max: time.Second}
	if g.options.Life.Kind == hostop.LifeByScript {
		delay = backoff.Delay{Min: time.Second, Max: 15 * time.Second}
	}
	ip, onlyPrivate, err := g.addressOf(ctx, serverMove.ServerID)
	if err != nil {
		return "", err
	}
	for attempt, began := 0, time.Now(); ; {
		move, op, err := hostops.MoveOf(g.db.Read(ctx), serverMove)
		switch {
		case err != nil || move.Status != cloud.MoveFinished || !move.WasRunning:
			return "", err
		case move.Figures.Problem != "":
			return "It could not be started on " + serverMove.Destination + " (" + move.Figures.Problem + ")", nil
		case onlyPrivate && g.options.Life.Kind == hostop.LifeByTCP:
			return "It has no floating address and none on a provider network, which the life check tcp needs", nil
		}
		if host, err := presentHost(g.db.Read(ctx), serverMove.Destination); err != nil {
			return "", err
		} else if host.ForcedDown {
			return serverMove.Destination + " was forced down before it showed a sign of life", nil
		}
		up, err := g.checkHostsUp(ctx, "a sign of life from "+serverMove.Name, serverMove.Destination)
		if err != nil {
			return "", err
		} else if !up {
			began = time.Now()
			if delay.Wait(ctx) != nil {
				return "", ctx.Err()
			}
			continue
		}
		overdue := time.Since(*op.FinishedAt) > g.options.LifeTimeout
		alive, fresh, err := g.probeLife(ctx, serverMove, ip, attempt)
		if _, isStale := errors.AsType[staleScriptError](err); isStale {
			// The script is gone, which is not the guest's fault.
			return "", err
		}
		attempt++
		if alive {
			return "", nil
		} else if overdue && fresh && err == nil || time.Since(began) > g.options.LifeTimeout+g.hostTimeout() {
			return fmt.Sprintf("It showed no sign of life (%s) on %s within %s",
				g.options.Life.Kind, serverMove.Destination, g.options.LifeTimeout), nil
		}
		if err := delay.Wait(ctx); err != nil {
			return "", err
		}
	}
}

// addressOf returns the first of a server's addresses that a host can reach. On a host, an address of a project's own
// network would lead to some other machine.
func (g *moveGroup) addressOf(ctx context.Context, serverID string) (_ netip.Addr, onlyPrivate bool, _ error) {
	summaries, err := interfaces.Summarize(g.db.Read(ctx), serverID)
	for _, address := range summaries[serverID].Addresses {
		if !address.Private {
			return address.IP, false, err
		}
		onlyPrivate = true
	}
	return netip.Addr{}, onlyPrivate, err
}

// probeLife probes the guest once. fresh is false if the result comes from a script that an earlier conductor
// started.
func (g *moveGroup) probeLife(
	ctx context.Context, serverMove *hostdb.ServerMove, ip netip.Addr, attempt int,
) (alive, fresh bool, err error) {
	args := []string{g.options.Life.Script, serverMove.ServerID}
	if ip.IsValid() {
		args = append(args, ip.String())
	}
	if g.options.Life.Kind != hostop.LifeByScript {
		query := wire.LifeQuery{
			GuestQuery: wire.GuestQuery{ServerID: serverMove.ServerID},
			Kind:       g.options.Life.Kind,
			Address:    netip.AddrPortFrom(ip, g.options.Life.Port),
		}
		if !ip.IsValid() {
			query.Address = netip.AddrPort{}
		}
		ctx, cancel := context.WithTimeout(ctx, g.cfg.Bus.ResponseTimeout.Duration/4)
		defer cancel()
		alive, err = agents.Ask(ctx, g.agents, serverMove.Destination, wire.ProbeLife, query)
		return alive, true, err
	}
	job := hostjobs.Job{
		Key:      fmt.Sprint("life/", serverMove.ID, "/", attempt),
		Host:     serverMove.Destination,
		Function: protocol.ScriptRun,
		Args:     args,
		Timeout:  g.options.LifeTimeout,
	}
	made, err := g.jobs.Exists(ctx, g.op, job.Key)
	if err == nil && !made {
		job.Script, err = g.pinned(g.db.Read(ctx), purposeLife)
	}
	if err != nil {
		return false, false, err
	}
	job.Watch = func(bool) error {
		host, err := presentHost(g.db.Read(ctx), job.Host)
		if err != nil || host.Up() {
			return err
		}
		return cmp.Or(g.jobs.Abandon(ctx, g.op, job.Key), errHostDown)
	}
	outcome, err := g.jobs.Run(ctx, g.op, job)
	if outcome.ExitCode != nil || outcome.Status == execution.TargetTimedOut {
		err = nil
	}
	return outcome.Status == execution.TargetOK, !made, err
}
