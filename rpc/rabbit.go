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

// upstream is the one exchange that a host's own account may write to. Only controllers' queues are bound to it.
const upstream = "ferry.upstream"

// rabbit publishes and consumes on one connection. A broker that is short of memory stops reading
// from it but goes on delivering, and deliveries need no acknowledgement, so consumers still drain it.
type rabbit struct {
	log    *slog.Logger
	link   *link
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
	l, err := newLink(cfg)
	if err != nil {
		return nil, err
	}
	t := &rabbit{log: log, link: l, quorum: cfg.QuorumQueues, outbox: make(chan *outgoing)}
	for delay := reconnectDelay(); ; {
		_, err = l.connect()
		if err == nil {
			break
		}
		if refused(err) || delay.Wait(ctx) != nil {
			return nil, err
		}
		log.Warn("cannot reach the broker", "error", err)
	}
	t.closed, t.close = context.WithCancel(context.Background())
	t.workers.Go(func() { t.keep(t.closed, t.publishOn) })
	return t, nil
}

// refused reports whether err is a fault of the settings, which waiting does not cure.
func refused(err error) bool {
	broker, spoke := errors.AsType[*amqp.Error](err)
	return certs.Untrusted(err) || spoke && (broker.Code == amqp.AccessRefused || broker.Code == amqp.PreconditionFailed)
}

func hostOf(account string) string {
	if host, isHost := strings.CutPrefix(account, wire.HostAccountPrefix); isHost {
		return host
	}
	return ""
}

func (t *rabbit) Host() string { return hostOf(t.link.account) }

func (t *rabbit) Check() error {
	if t.broken.Load() > 0 {
		return errors.New("the connection to the broker is lost")
	}
	return nil
}

func reconnectDelay() backoff.Delay {
	return backoff.Delay{Min: 100 * time.Millisecond, Max: 2 * time.Second}
}

// keep runs session on a fresh channel, and again each time it fails, until ctx ends.
func (t *rabbit) keep(ctx context.Context, session func(context.Context, *amqp.Channel) error) {
	var broken int64
	defer func() { t.broken.Add(-broken) }()
	for delay := reconnectDelay(); ; {
		began := time.Now()
		channel, err := t.link.channel()
		if err == nil {
			t.broken.Add(-broken)
			broken, err = 0, session(ctx, channel)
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
	t.link.close()
	t.workers.Wait()
	return nil
}
