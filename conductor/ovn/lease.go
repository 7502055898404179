package ovn

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	leaseDuration = 6 * time.Second
	// sweepInterval is how often the lease is renewed or asked for, and changes are looked for without a message.
	sweepInterval = 1500 * time.Millisecond
)

// Run writes to OVN whenever this conductor can get the lease, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	for ctx.Err() == nil {
		// The error is dropped because the conductor itself reports a database that is down.
		if lease, taken, _ := s.takeLease(ctx); taken {
			s.hold(ctx, lease)
		}
		select {
		case <-ctx.Done():
		case <-s.changed:
		case <-time.After(sweepInterval):
		}
	}
}

func (s *Service) takeLease(ctx context.Context) (lease networkdb.Writer, taken bool, err error) {
	if held, err := networkdb.LeaseIsHeld(s.db.Read(ctx)); held || err != nil {
		return lease, false, err
	}
	holder := uuid.NewString()
	err = s.db.Tx(ctx, func(tx *gorm.DB) (err error) {
		lease, err = networkdb.TakeLease(tx, holder, leaseDuration)
		return err
	})
	return lease, err == nil && lease.Holder == holder, err
}

// hold writes until ctx ends or the lease is lost.
func (s *Service) hold(ctx context.Context, lease networkdb.Writer) {
	defer s.release(ctx, lease)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	held, lose := context.WithCancel(ctx)
	defer lose()
	renewing.Go(func() {
		defer lose()
		for renewed := time.Now(); time.Since(renewed) < leaseDuration && backoff.Sleep(held, sweepInterval) == nil; {
			err := s.db.Write(held, func(g *gorm.DB) error { return networkdb.SetLease(g, lease.Holder, leaseDuration) })
			if errors.Is(err, db.ErrNoRow) {
				return
			}
			if err == nil {
				renewed = time.Now()
			}
		}
	})
	err := s.node.ServeWhile(held, wire.NetworkQueue, func() {
		if s.simulated() {
			s.serve(held, s.simulate)
		} else {
			s.write(held, lease)
		}
	})
	if err != nil && held.Err() == nil {
		s.log.Warn("could not take the requests for OVN", "error", err)
	}
}

// release gives up the lease. A conductor that is stopping also wakes another to take it. If either is lost, the
// lease lapses.
func (s *Service) release(ctx context.Context, lease networkdb.Writer) {
	briefly := func(do func(context.Context) error) {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = do(last)
	}
	briefly(func(ctx context.Context) error {
		return s.db.Write(ctx, func(g *gorm.DB) error { return networkdb.SetLease(g, lease.Holder, 0) })
	})
	if ctx.Err() != nil {
		s.node.Close() // Otherwise this conductor might get the message itself.
		briefly(func(ctx context.Context) error {
			return rpc.Cast(ctx, s.node, wire.ConductorQueue, wire.NetworksChanged, wire.None{})
		})
	}
}
