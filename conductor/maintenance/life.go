package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/ferry/ferry/catalog/hostops"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/wire"
)

var errHostDown = errors.New("the host is down")

// watch stores its verdict before anything is done about it, so that no two conductors judge differently.
func (p *moveGroup) watch(ctx context.Context) error {
	for i := range p.moves {
		problem, err := p.awaitLife(ctx, &p.moves[i])
		if err != nil {
			return err
		} else if problem != "" {
			return p.enterAfter(ctx, hostop.MoveReverting, i,
				problem+", so the move was reverted. Its newer disk is quarantined; see `ferry doctor`.", false)
		}
	}
	return p.enter(ctx, hostop.MoveConfirming, nil)
}

// awaitLife condemns a guest only by a look that began after its time was up, so an outage of Ferry's own condemns none.
func (p *moveGroup) awaitLife(ctx context.Context, serverMove *hostdb.ServerMove) (problem string, err error) {
	delay := backoff.Delay{Min: 100 * time.Millisecond, Max: time.Second}
	if p.options.Life.Kind == hostop.LifeByScript {
		delay = backoff.Delay{Min: time.Second, Max: 15 * time.Second}
	}
	for look, began := 0, time.Now(); ; {
		move, op, err := hostops.MoveOf(p.db.Read(ctx), serverMove)
		switch {
		case err != nil || move.Status != cloud.MoveFinished || !move.WasRunning:
			return "", err
		case move.Figures.Problem != "":
			return "It could not be started on " + serverMove.Destination + " (" + move.Figures.Problem + ")", nil
		}
		if host, err := presentHost(p.db.Read(ctx), serverMove.Destination); err != nil {
			return "", err
		} else if host.ForcedDown {
			return serverMove.Destination + " was forced down before it showed a sign of life", nil
		}
		if up, err := p.whileDown(ctx, "a sign of life from "+serverMove.Name, serverMove.Destination); err != nil {
			return "", err
		} else if !up {
			began = time.Now()
			if delay.Wait(ctx) != nil {
				return "", ctx.Err()
			}
			continue
		}
		overdue := time.Since(*op.FinishedAt) > p.options.LifeTimeout
		alive, fresh, err := p.probeLife(ctx, serverMove, look)
		if _, isStale := errors.AsType[staleScriptError](err); isStale {
			return "", err // the guest is not to blame
		} else if look++; alive {
			return "", nil
		} else if overdue && fresh && err == nil || time.Since(began) > p.options.LifeTimeout+p.hostTimeout() {
			return fmt.Sprintf("It showed no sign of life (%s) on %s within %s",
				p.options.Life.Kind, serverMove.Destination, p.options.LifeTimeout), nil
		}
		if err := delay.Wait(ctx); err != nil {
			return "", err
		}
	}
}

// probeLife is not fresh if it only repeats what a script told an earlier conductor.
func (p *moveGroup) probeLife(
	ctx context.Context, serverMove *hostdb.ServerMove, number int,
) (alive, fresh bool, err error) {
	server, err := db.One[serverdb.Server](p.db.Read(ctx).Select("ports").Where("id = ?", serverMove.ServerID),
		db.ErrNoRow)
	if err != nil {
		return false, false, err
	}
	var ip netip.Addr
	args := []string{p.options.Life.Script, serverMove.ServerID}
	if len(server.Ports) > 0 {
		ip = server.Ports[0].IP
		args = append(args, ip.String())
	}
	if p.options.Life.Kind != hostop.LifeByScript {
		query := wire.LifeQuery{
			GuestQuery: wire.GuestQuery{ServerID: serverMove.ServerID},
			Kind:       p.options.Life.Kind,
			Address:    netip.AddrPortFrom(ip, p.options.Life.Port),
		}
		if !ip.IsValid() {
			query.Address = netip.AddrPort{}
		}
		ctx, cancel := context.WithTimeout(ctx, p.cfg.Bus.ResponseTimeout.Duration/4)
		defer cancel()
		alive, err = agents.Ask(ctx, p.agents, serverMove.Destination, wire.ProbeLife, query)
		return alive, true, err
	}
	job := hostjobs.Job{
		Key:      fmt.Sprint("life/", serverMove.ID, "/", number),
		Host:     serverMove.Destination,
		Function: protocol.ScriptRun,
		Args:     args,
		Timeout:  p.options.LifeTimeout,
	}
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
	if outcome.ExitCode != nil || outcome.Status == execution.TargetTimedOut {
		err = nil
	}
	return outcome.Status == execution.TargetOK, !made, err
}
