// Package ovn keeps OVN's northbound database in line with Ferry's. One conductor at a time does that. Not for
// import by other programs.
package ovn

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/ferry/ferry/conductor/ovn/ovsdb"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// awaitTimeout leaves time for another conductor to take over from one that has died.
const awaitTimeout = leaseDuration + answerTimeout

// answerTimeout is how long the writer's conductor tries, before it says what it is waiting for.
const answerTimeout = callTimeout + 2*time.Second

// Service is one conductor's end of the reconciler. In a cloud with no OVN, Wake and Await do nothing.
type Service struct {
	cfg    config.Network
	db     *db.DB
	node   *rpc.Node
	log    *slog.Logger
	client ovsdb.Client
	// changed starts a pass, or an attempt to take the lease.
	changed wakeup.Signal
	// requests go to this conductor's writer, while it has one.
	requests chan request
}

// request is an Await that waits for its answer.
type request struct {
	ports  []string
	answer chan answer
}

// answer has the value that sb_cfg will reach when ovn-northd has passed the ports on. It is 0 if OVN is simulated.
type answer struct {
	sequence int64
	err      error
}

// New returns a service that writes nothing until Run is called.
func New(cfg config.Network, database *db.DB, node *rpc.Node, log *slog.Logger) *Service {
	// An alert sees a counter's first rise only if it was there before.
	metrics.OVNPasses.WithLabelValues("full", string(fault.Unavailable))
	metrics.OVNRepairs.WithLabelValues()
	metrics.OVNRefused.WithLabelValues()
	return &Service{
		cfg: cfg, db: database, node: node, log: log, client: ovsdb.New(cfg),
		changed: wakeup.New(), requests: make(chan request),
	}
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
	bounded, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	asked, requests := request{ports, make(chan answer, 1)}, s.requests
	for {
		select {
		case requests <- asked:
			requests = nil
		case got := <-asked.answer:
			if got.err != nil || got.sequence == 0 {
				return got.err
			}
			return s.awaitNorthd(bounded, got.sequence)
		case <-bounded.Done():
			if ctx.Err() != nil {
				return errHandedOver
			}
			return unreachable(bounded.Err())
		}
	}
}

func (s *Service) awaitNorthd(ctx context.Context, sequence int64) error {
	_, err := s.client.Transact(ctx,
		ovsdb.Await(globalTable, callTimeout, ovsdb.Where("sb_cfg", ">=", ovsdb.Int(sequence))))
	_, timedOut := errors.AsType[*ovsdb.Refusal](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.Canceled):
		return errHandedOver
	case timedOut || ctx.Err() != nil:
		return errNoNorthd
	}
	return unreachable(err)
}

// serve makes a pass at once, and then whenever there may be something to do, until ctx ends. Each pass answers the
// requests that came before it began.
func (s *Service) serve(ctx context.Context, pass func(context.Context, []request)) {
	for pass(ctx, nil); ; {
		var asked []request
		select {
		case <-ctx.Done():
			return
		case first := <-s.requests:
			asked = append(asked, first)
		case <-s.changed:
		case <-time.After(sweepInterval):
		}
		for more := true; more; {
			select {
			case next := <-s.requests:
				asked = append(asked, next)
			default:
				more = false
			}
		}
		pass(ctx, asked)
	}
}

func (s *Service) simulated() bool { return s.cfg.NorthboundConnection == config.SimulatedOVN }

func (s *Service) call(ctx context.Context, ops ...ovsdb.Op) ([]ovsdb.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.client.Transact(ctx, ops...)
}
