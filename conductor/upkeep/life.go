package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/ferry/ferry/catalog/upkeeps"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

var errHostDown = errors.New("the host is down")

// watch stores its verdict before anything is done about it, so that no two conductors judge differently.
func (p *party) watch(ctx context.Context) error {
	for i := range p.trips {
		problem, err := p.awaitLife(ctx, &p.trips[i])
		if err != nil {
			return err
		} else if problem != "" {
			return p.enterAfter(ctx, cloud.TripReverting, i, problem+", so the move was reverted. Its newer disk is quarantined; see `ferry doctor`.", false)
		}
	}
	return p.enter(ctx, cloud.TripConfirming, nil)
}

// awaitLife condemns a guest only by a look that began after its time was up, so an outage of Ferry's own condemns none.
func (p *party) awaitLife(ctx context.Context, trip *db.Trip) (problem string, err error) {
	delay := backoff.Delay{Min: 100 * time.Millisecond, Max: time.Second}
	if p.terms.Life.Kind == cloud.SignScript {
		delay = backoff.Delay{Min: time.Second, Max: 15 * time.Second}
	}
	for look, began := 0, time.Now(); ; {
		move, op, err := upkeeps.MoveOf(p.db.Read(ctx), trip)
		switch {
		case err != nil || move.Status != cloud.MoveFinished || !move.WasRunning:
			return "", err
		case move.Figures.Problem != "":
			return "It could not be started on " + trip.Destination + " (" + move.Figures.Problem + ")", nil
		}
		if host, err := presentHost(p.db.Read(ctx), trip.Destination); err != nil {
			return "", err
		} else if host.ForcedDown {
			return trip.Destination + " was forced down before it showed a sign of life", nil
		}
		if up, err := p.whileDown(ctx, "a sign of life from "+trip.Name, trip.Destination); err != nil {
			return "", err
		} else if !up {
			if began = time.Now(); delay.Wait(ctx) != nil {
				return "", ctx.Err()
			}
			continue
		}
		overdue := time.Since(*op.FinishedAt) > p.terms.LifeTimeout
		alive, fresh, err := p.look(ctx, trip, look)
		if _, isStale := errors.AsType[stale](err); isStale {
			return "", err // the guest is not to blame
		} else if look++; alive {
			return "", nil
		} else if overdue && fresh && err == nil || time.Since(began) > p.terms.LifeTimeout+p.patience() {
			return fmt.Sprintf("It showed no sign of life (%s) on %s within %s", p.terms.Life.Kind, trip.Destination, p.terms.LifeTimeout), nil
		}
		if err := delay.Wait(ctx); err != nil {
			return "", err
		}
	}
}

// look is not fresh if it only repeats what a script told an earlier conductor.
func (p *party) look(ctx context.Context, trip *db.Trip, number int) (alive, fresh bool, err error) {
	server, err := db.One[db.Server](p.db.Read(ctx).Select("ports").Where("id = ?", trip.ServerID), db.ErrNoRow)
	if err != nil {
		return false, false, err
	}
	var ip netip.Addr
	args := []string{p.terms.Life.Script, trip.ServerID}
	if len(server.Ports) > 0 {
		ip = server.Ports[0].IP
		args = append(args, ip.String())
	}
	if p.terms.Life.Kind != cloud.SignScript {
		query := wire.LifeQuery{GuestQuery: wire.GuestQuery{ServerID: trip.ServerID}, Kind: p.terms.Life.Kind, Address: netip.AddrPortFrom(ip, p.terms.Life.Port)}
		if !ip.IsValid() {
			query.Address = netip.AddrPort{}
		}
		ctx, cancel := context.WithTimeout(ctx, p.cfg.Bus.ResponseTimeout.Duration/4)
		defer cancel()
		alive, err = agents.Ask(ctx, p.agents, trip.Destination, wire.ProbeLife, query)
		return alive, true, err
	}
	job := hostjobs.Job{Key: fmt.Sprint("life/", trip.ID, "/", number), Host: trip.Destination, Function: protocol.ScriptRun, Args: args, Timeout: p.terms.LifeTimeout}
	made, err := p.jobs.Made(ctx, p.op, job.Key)
	if err == nil && !made {
		job.Script, err = p.pinned(p.db.Read(ctx), purposeLife)
	}
	if err != nil {
		return false, false, err
	}
	job.Watch = func(bool) error {
		if host, err := presentHost(p.db.Read(ctx), job.Host); err != nil || host.Up() {
			return err
		}
		return cmp.Or(p.jobs.Abandon(ctx, p.op, job.Key), errHostDown)
	}
	outcome, err := p.jobs.Run(ctx, p.op, job)
	if outcome.ExitCode != nil || outcome.Status == cloud.TargetTimedOut {
		err = nil
	}
	return outcome.Status == cloud.TargetOK, !made, err
}
