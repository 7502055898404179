package failover

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/failoverdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// maxFencePause limits the pause after a failed fence, which doubles with each failure.
const maxFencePause = time.Hour

// errChanged ends a judgement whose host has reported again, or has been dealt with.
var errChanged = errors.New("the host needs no judgement now")

// judge begins the failover of a silent host at the moment that its heartbeat expires, or records why not. The
// witnesses are asked just before that moment, so that waiting for their silence costs no time.
func (s *Service) judge(ctx context.Context, name string) error {
	asking := min(s.downTime/4, wire.MaxProbeTime)
	host, left, err := s.timeLeft(ctx, name)
	if err != nil || backoff.Sleep(ctx, left-asking) != nil {
		return err
	}
	due := time.Now().Add(asking)
	// A heartbeat that has come meanwhile spares the witnesses.
	if now, left, err := s.timeLeft(ctx, name); err != nil || now.AliveUntil != host.AliveUntil || left > 2*asking {
		return err
	}
	var evidence string
	err = s.requireFenceable(s.db.Read(ctx), host)
	if err == nil {
		evidence, err = s.hearWitnesses(ctx, host, due)
	}
	// The database's clock counts whole milliseconds.
	_, left, leftErr := s.timeLeft(ctx, name)
	if leftErr != nil || left > asking || backoff.Sleep(ctx, left+time.Millisecond) != nil {
		return leftErr
	}
	if err == nil {
		err = s.beginAutomatic(requestid.With(ctx, requestid.New()), host, evidence)
	} else if now, err := hosts.Get(s.db.Read(ctx), name); err != nil || now.Alive || now.ForcedDown {
		return err
	}
	why, held := errors.AsType[*hold](err)
	s.changeHeld(func(all map[string]hold) {
		if held {
			all[name] = *why
		} else if err == nil {
			delete(all, name)
		}
	})
	if held || errors.Is(err, errChanged) {
		return nil
	}
	return err
}

// timeLeft returns a host, and how long it is until both its heartbeat and this conductor's doubt have expired.
func (s *Service) timeLeft(ctx context.Context, name string) (hostdb.Host, time.Duration, error) {
	read := s.db.Read(ctx)
	host, hostErr := hosts.Get(read, name)
	clock, err := standbydb.Clock(read)
	return host, max(time.Duration(host.AliveUntil-clock)*time.Millisecond, s.doubtLeft()), cmp.Or(hostErr, err)
}

// requireFenceable returns a *hold if the host may not be fenced now, whatever its witnesses say.
func (s *Service) requireFenceable(query *gorm.DB, host hostdb.Host) error {
	disarming, disarmingErr := failoverdb.Disarmed(query)
	last, lastErr := failoverdb.Latest(query, host.Name)
	busy, err := underWay(query, last)
	switch err := cmp.Or(disarmingErr, lastErr, err); {
	case err != nil:
		return err
	case busy || host.ForcedDown:
		return errChanged
	case disarming.ID != 0:
		return &hold{causeDisarmed, describeDisarming(disarming)}
	}
	if err := s.fences.RequireDevice(host.Name); err != nil {
		return &hold{causeNoFence, err.Error()}
	}
	if last.State != failoverdb.Failed || last.AliveUntil != host.AliveUntil {
		return nil
	}
	var failures int64
	err = query.Model(&failoverdb.Failover{}).
		Where("host = ? AND alive_until = ? AND state = ?", host.Name, host.AliveUntil, failoverdb.Failed).
		Count(&failures).Error
	if err == nil && time.Since(*last.FinishedAt) < min(s.downTime<<min(failures-1, 16), maxFencePause) {
		return &hold{causeNoFence, last.Outcome}
	}
	return err
}

// beginAutomatic checks everything again under the locks, since the witnesses took their time.
func (s *Service) beginAutomatic(ctx context.Context, judged hostdb.Host, evidence string) error {
	var op operationdb.Operation
	err := s.db.Tx(ctx, func(tx *gorm.DB) error {
		lockErr := failoverdb.Lock(tx)
		host, hostErr := hosts.Get(db.Locked(tx), judged.Name)
		silent, tooMany, err := s.silentHosts(tx)
		switch err := cmp.Or(lockErr, hostErr, err); {
		case err != nil:
			return err
		case host.Alive || host.AliveUntil != judged.AliveUntil || s.doubtLeft() > 0:
			return errChanged
		case tooMany != nil:
			return tooMany
		case slices.ContainsFunc(silent, func(h silentHost) bool { return h.Name == host.Name && h.Expected }):
			return new(inMaintenance)
		}
		if err := s.requireFenceable(tx, host); err != nil {
			return err
		}
		f := failoverdb.Failover{Caller: systemCaller, Automatic: true, Evidence: evidence}
		op, err = s.begin(tx, host, &f, failoverState{})
		return err
	})
	if err == nil {
		s.runner.Launch(op)
		s.log.WarnContext(ctx, "a host is taken for dead, and is being fenced",
			"host", judged.Name, "evidence", evidence, "failover", op.Subject)
	}
	return err
}
