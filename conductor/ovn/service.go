// Package ovn keeps OVN's northbound database in line with Ferry's. One conductor at a time does that. Not for
// import by other programs.
package ovn

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// awaitTimeout leaves time for another conductor to take over from one that has died.
const awaitTimeout = leaseDuration + 9*time.Second

// Service is one conductor's end of the reconciler. In a cloud with no OVN, Wake and Await do nothing.
type Service struct {
	cfg  config.Network
	db   *db.DB
	node *rpc.Node
	log  *slog.Logger
	// changed starts a pass, or an attempt to take the lease.
	changed wakeup.Signal
	// requests go to this conductor's writer, while it has one.
	requests chan request
}

// request is an Await that waits for its answer.
type request struct {
	ports  []string
	answer chan error
}

// New returns a service that writes nothing until Run is called.
func New(cfg config.Network, database *db.DB, node *rpc.Node, log *slog.Logger) *Service {
	return &Service{cfg: cfg, db: database, node: node, log: log, changed: wakeup.New(), requests: make(chan request)}
}

// Wake tells the reconciler that changes have been committed. If the message is lost, its next sweep finds them.
func (s *Service) Wake(ctx context.Context) {
	if !s.cfg.HasOVN() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = rpc.Cast(ctx, s.node, wire.NetworkQueue, wire.NetworksChanged, wire.None{})
}

// Await returns once OVN has the ports as the database had them at the call, and ovn-northd has passed that on. It
// waits for no chassis. It fails with fault.Unavailable if OVN or the reconciler does not answer within seconds, and
// with fault.Conflict if OVN refuses a port.
func (s *Service) Await(ctx context.Context, portIDs ...string) error {
	if !s.cfg.HasOVN() || len(portIDs) == 0 {
		return nil
	}
	bounded, cancel := context.WithTimeout(ctx, awaitTimeout)
	defer cancel()
	delay := backoff.Delay{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		_, err := rpc.Call(bounded, s.node, wire.NetworkQueue, wire.AwaitPorts, portIDs)
		betweenWriters := errors.Is(err, rpc.ErrUnroutable) || err != nil && err.Error() == errHandedOver.Error()
		if betweenWriters && delay.Wait(bounded) == nil {
			continue
		}
		if err != nil && bounded.Err() != nil && ctx.Err() == nil {
			return fault.Hide(fault.Unavailable, "the conductor that writes to OVN did not answer", err)
		}
		return err
	}
}

var errHandedOver = fault.New(fault.Unavailable, "another conductor is taking over the writing to OVN")

// HandleChanged answers wire.NetworksChanged.
func (s *Service) HandleChanged(context.Context, wire.None) error {
	s.changed.Send()
	return nil
}

// HandleAwait answers wire.AwaitPorts.
func (s *Service) HandleAwait(ctx context.Context, ports []string) error {
	ctx, cancel := context.WithTimeout(ctx, awaitTimeout)
	defer cancel()
	asked := request{ports, make(chan error, 1)}
	select {
	case s.requests <- asked:
	case <-ctx.Done():
		return errHandedOver
	}
	select {
	case err := <-asked.answer:
		return err
	case <-ctx.Done():
		return errHandedOver
	}
}
