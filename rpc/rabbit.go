package rpc

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
)

// upstream is the one exchange that a host's own account may write to. Only controllers' queues are bound to
// it.
const upstream = "ferry.upstream"

// rabbit publishes and consumes on one connection. A broker that is short of memory stops reading from that
// connection, but goes on delivering. Deliveries need no acknowledgement, so consumers can still drain the
// broker's queues.
type rabbit struct {
	log    *slog.Logger
	conn   *connection
	quorum bool
	outbox chan *outgoing
	// broken counts the channels that are waiting to be opened again.
	broken  atomic.Int64
	closed  context.Context
	close   context.CancelFunc
	workers sync.WaitGroup
}

// DialRabbit connects to the first broker that answers, and to the next whenever the connection is lost.
// It waits for brokers that are down until ctx ends, but fails at once if it is refused.
func DialRabbit(ctx context.Context, cfg config.Bus, log *slog.Logger) (Transport, error) {
	conn, err := newConnection(cfg)
	if err != nil {
		return nil, err
	}
	t := &rabbit{log: log, conn: conn, quorum: cfg.QuorumQueues, outbox: make(chan *outgoing)}
	for delay := reconnectDelay(); ; {
		_, err = conn.connect()
		if err == nil {
			break
		}
		if isPermanent(err) || delay.Wait(ctx) != nil {
			return nil, err
		}
		log.Warn("cannot reach the broker", "error", err)
	}
	t.closed, t.close = context.WithCancel(context.Background())
	t.workers.Go(func() { t.runWithReconnect(t.closed, t.publishOn) })
	return t, nil
}

// isPermanent reports whether err comes from wrong settings or permissions, so that a retry will not help.
func isPermanent(err error) bool {
	broker, fromBroker := errors.AsType[*amqp.Error](err)
	return certs.Untrusted(err) ||
		fromBroker && (broker.Code == amqp.AccessRefused || broker.Code == amqp.PreconditionFailed)
}

func hostOf(account string) string {
	if host, isHost := strings.CutPrefix(account, wire.HostAccountPrefix); isHost {
		return host
	}
	return ""
}

func (t *rabbit) Host() string { return hostOf(t.conn.account) }

func (t *rabbit) Check() error {
	if t.broken.Load() > 0 {
		return errors.New("the connection to the broker is lost")
	}
	return nil
}

func reconnectDelay() backoff.Delay {
	return backoff.Delay{Min: 100 * time.Millisecond, Max: 2 * time.Second}
}

// runWithReconnect runs session on a new channel, and again each time that it fails, until ctx ends.
func (t *rabbit) runWithReconnect(ctx context.Context, session func(context.Context, *amqp.Channel) error) {
	var broken int64
	defer func() { t.broken.Add(-broken) }()
	for delay := reconnectDelay(); ; {
		began := time.Now()
		channel, err := t.conn.channel()
		if err == nil {
			t.broken.Add(-broken)
			broken = 0
			err = session(ctx, channel)
		}
		if ctx.Err() != nil {
			return
		}
		t.broken.Add(1 - broken)
		broken = 1
		t.log.Warn("lost the broker; reconnecting", "error", err)
		if time.Since(began) > delay.Max {
			delay.Reset()
		}
		if delay.Wait(ctx) != nil {
			return
		}
	}
}

func (t *rabbit) Close() error {
	t.close()
	t.conn.close()
	t.workers.Wait()
	return nil
}
