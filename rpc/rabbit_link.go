package rpc

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/certs"
	"github.com/ferry/ferry/internal/config"
)

const (
	// silenceLimit has the kernel give up on a broker whose machine is gone or cut off. That costs nothing,
	// where heartbeats as frequent would be most of an idle cloud's work.
	silenceLimit = 10 * time.Second
	dialTimeout  = 5 * time.Second
	closeTimeout = time.Second
)

// link is one connection to one of a cluster's brokers, dialled again on demand.
type link struct {
	brokers   []amqp.URI
	account   string
	tls       *tls.Config
	heartbeat time.Duration

	mu sync.Mutex
	// next is the broker to try first.
	next   int
	conn   *amqp.Connection
	socket net.Conn
	closed bool
}

func newLink(cfg config.Bus) (*link, error) {
	if len(cfg.TransportURL) == 0 {
		return nil, errors.New("bus.transport_url is not set")
	}
	password, err := config.Secret(cfg.Password, cfg.PasswordFile)
	if err != nil {
		return nil, fmt.Errorf("bus.password_file: %w", err)
	}
	l := &link{heartbeat: cfg.Heartbeat.Duration}
	l.tls, err = certs.Client(cfg.CAFile, cfg.CertFile, cfg.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("the broker's certificates: %w", err)
	}
	for _, address := range cfg.TransportURL {
		uri, err := amqp.ParseURI(address)
		// The parser's error would repeat the password, and so would a host that is really the start of one.
		_, rest, _ := strings.Cut(address, "://")
		if err != nil || strings.Contains(rest, "?") || strings.ContainsAny(rest[:strings.LastIndex(rest, "@")+1], "/#") {
			return nil, errors.New(
				"a broker URL must look like amqp://user:password@host:port/vhost, or start with amqps://; " +
					"a password with one of / ? # % goes in bus.password_file",
			)
		}
		if l.account != "" && uri.Username != l.account {
			return nil, errors.New("the broker URLs must all name one account")
		}
		uri.Password = cmp.Or(password, uri.Password)
		l.brokers, l.account = append(l.brokers, uri), uri.Username
	}
	return l, nil
}

// connect tries each broker once. The one that has just been lost comes last.
func (l *link) connect() (_ *amqp.Connection, failures error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, errClosed
	}
	if l.conn != nil && !l.conn.IsClosed() {
		return l.conn, nil
	}
	for range l.brokers {
		broker := l.brokers[l.next]
		l.next = (l.next + 1) % len(l.brokers)
		conn, err := amqp.DialConfig(broker.String(), amqp.Config{
			Heartbeat: l.heartbeat, Dial: l.dial, TLSClientConfig: l.tls.Clone(),
		})
		if err == nil {
			l.conn = conn
			return conn, nil
		}
		failures = errors.Join(failures,
			fmt.Errorf("connect to RabbitMQ at %s: %w", net.JoinHostPort(broker.Host, strconv.Itoa(broker.Port)), err))
	}
	return nil, failures
}

func (l *link) dial(network, address string) (socket net.Conn, err error) {
	dialer := net.Dialer{
		Timeout:         dialTimeout,
		Control:         limitSilence,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: silenceLimit + time.Second, Interval: time.Second},
	}
	l.socket, err = dialer.Dial(network, address)
	if err != nil {
		return nil, err
	}
	// The library lifts this once it has logged in.
	return l.socket, l.socket.SetDeadline(time.Now().Add(dialTimeout))
}

func limitSilence(_, _ string, socket syscall.RawConn) error {
	var refusal error
	err := socket.Control(func(fd uintptr) {
		refusal = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silenceLimit.Milliseconds()))
	})
	return errors.Join(err, refusal)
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

// CheckRabbit logs in at each broker, and returns how each attempt went.
func CheckRabbit(cfg config.Bus) (outcomes map[string]error, err error) {
	l, err := newLink(cfg)
	if err != nil {
		return nil, err
	}
	outcomes = map[string]error{}
	for _, broker := range l.brokers {
		one := &link{brokers: []amqp.URI{broker}, tls: l.tls}
		_, outcomes[net.JoinHostPort(broker.Host, strconv.Itoa(broker.Port))] = one.connect()
		one.close()
	}
	return outcomes, nil
}
