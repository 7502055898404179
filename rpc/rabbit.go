package rpc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry/internal/backoff"
)

const (
	heartbeat    = 5 * time.Second
	dialTimeout  = 5 * time.Second
	closeTimeout = time.Second
)

// rabbit publishes and consumes on separate connections: a broker that is short of memory stops
// reading from publishers, and consumers must keep draining it.
type rabbit struct {
	log                   *slog.Logger
	publishing, consuming *link
	outbox                chan *outgoing
	closed                context.Context
	close                 context.CancelFunc
	workers               sync.WaitGroup
}

// DialRabbit connects to RabbitMQ, and reconnects whenever the connection is lost. It waits for a
// broker that is down until ctx ends, but fails at once if the broker refuses the account.
func DialRabbit(ctx context.Context, url string, log *slog.Logger) (Transport, error) {
	uri, err := amqp.ParseURI(url)
	if err != nil {
		// The parser's error would repeat the password.
		return nil, errors.New("the broker URL must look like amqp://user:password@host:port/vhost")
	}
	address := net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))
	t := &rabbit{
		log:        log.With("broker", address),
		publishing: &link{url: url},
		consuming:  &link{url: url},
		outbox:     make(chan *outgoing),
	}
	for delay := reconnectDelay(); ; {
		if _, err = t.publishing.connect(); err == nil {
			break
		}
		t.log.Warn("cannot reach the broker", "error", err)
		refused := errors.Is(err, amqp.ErrCredentials) || errors.Is(err, amqp.ErrVhost)
		if refused || delay.Wait(ctx) != nil {
			return nil, fmt.Errorf("connect to RabbitMQ at %s: %w", address, err)
		}
	}
	t.closed, t.close = context.WithCancel(context.Background())
	t.workers.Go(func() { t.keep(t.closed, t.publishing, t.publishOn) })
	return t, nil
}

func reconnectDelay() backoff.Delay {
	return backoff.Delay{Min: 100 * time.Millisecond, Max: 2 * time.Second}
}

// keep runs session on a fresh channel, and again each time it fails, until ctx ends.
func (t *rabbit) keep(ctx context.Context, l *link, session func(context.Context, *amqp.Channel) error) {
	for delay := reconnectDelay(); ; {
		began := time.Now()
		channel, err := l.channel()
		if err == nil {
			err = session(ctx, channel)
		}
		if ctx.Err() != nil {
			return
		}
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
	t.publishing.close()
	t.consuming.close()
	t.workers.Wait()
	return nil
}

// link is one connection, dialled again on demand.
type link struct {
	url    string
	mu     sync.Mutex
	conn   *amqp.Connection
	socket net.Conn
	closed bool
}

func (l *link) connect() (*amqp.Connection, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, errClosed
	}
	if l.conn == nil || l.conn.IsClosed() {
		conn, err := amqp.DialConfig(l.url, amqp.Config{Heartbeat: heartbeat, Dial: l.dial})
		if err != nil {
			return nil, err
		}
		l.conn = conn
	}
	return l.conn, nil
}

func (l *link) dial(network, address string) (socket net.Conn, err error) {
	l.socket, err = amqp.DefaultDial(dialTimeout)(network, address)
	return l.socket, err
}

func (l *link) channel() (*amqp.Channel, error) {
	conn, err := l.connect()
	if err != nil {
		return nil, err
	}
	return conn.Channel()
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.conn == nil || l.conn.IsClosed() {
		return
	}
	// A blocked broker never answers, while its heartbeats push any read deadline back.
	socket := l.socket
	defer time.AfterFunc(closeTimeout, func() { _ = socket.Close() }).Stop()
	_ = l.conn.Close()
}
