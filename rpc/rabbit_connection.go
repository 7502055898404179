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
	// tcpUserTimeout makes the kernel give up on a broker whose machine is down or unreachable. That costs
	// nothing, whereas AMQP heartbeats at the same rate would be most of an idle cloud's work.
	tcpUserTimeout = 10 * time.Second
	dialTimeout    = 5 * time.Second
	closeTimeout   = time.Second
)

// connection is a connection to one of a cluster's brokers. It is dialled again on demand.
type connection struct {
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

func newConnection(cfg config.Bus) (*connection, error) {
	if len(cfg.TransportURL) == 0 {
		return nil, errors.New("bus.transport_url is not set")
	}
	password, err := config.Secret(cfg.Password, cfg.PasswordFile)
	if err != nil {
		return nil, fmt.Errorf("bus.password_file: %w", err)
	}
	c := &connection{heartbeat: cfg.Heartbeat.Duration}
	c.tls, err = certs.Client(cfg.CAFile, cfg.CertFile, cfg.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("the broker's certificates: %w", err)
	}
	for _, address := range cfg.TransportURL {
		uri, err := amqp.ParseURI(address)
		// The message leaves out the parser's error, which would quote the password. It also refuses a password
		// with an unescaped delimiter, whose start would be parsed as the host and then appear in errors.
		_, rest, _ := strings.Cut(address, "://")
		if err != nil || strings.Contains(rest, "?") || strings.ContainsAny(rest[:strings.LastIndex(rest, "@")+1], "/#") {
			return nil, errors.New(
				"a broker URL must look like amqp://user:password@host:port/vhost, or start with amqps://; " +
					"a password with one of / ? # % goes in bus.password_file",
			)
		}
		if c.account != "" && uri.Username != c.account {
			return nil, errors.New("the broker URLs must all name one account")
		}
		uri.Password = cmp.Or(password, uri.Password)
		c.brokers, c.account = append(c.brokers, uri), uri.Username
	}
	return c, nil
}

// connect returns the open connection, or else tries each broker once. The broker that was just lost comes
// last.
func (c *connection) connect() (_ *amqp.Connection, failures error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errClosed
	}
	if c.conn != nil && !c.conn.IsClosed() {
		return c.conn, nil
	}
	for range c.brokers {
		broker := c.brokers[c.next]
		c.next = (c.next + 1) % len(c.brokers)
		conn, err := amqp.DialConfig(broker.String(), amqp.Config{
			Heartbeat: c.heartbeat, Dial: c.dial, TLSClientConfig: c.tls.Clone(),
		})
		if err == nil {
			c.conn = conn
			return conn, nil
		}
		failures = errors.Join(failures,
			fmt.Errorf("connect to RabbitMQ at %s: %w", net.JoinHostPort(broker.Host, strconv.Itoa(broker.Port)), err))
	}
	return nil, failures
}

func (c *connection) dial(network, address string) (socket net.Conn, err error) {
	dialer := net.Dialer{
		Timeout:         dialTimeout,
		Control:         setTCPUserTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: tcpUserTimeout + time.Second, Interval: time.Second},
	}
	c.socket, err = dialer.Dial(network, address)
	if err != nil {
		return nil, err
	}
	// The AMQP library clears this deadline once it has logged in.
	return c.socket, c.socket.SetDeadline(time.Now().Add(dialTimeout))
}

func setTCPUserTimeout(_, _ string, socket syscall.RawConn) error {
	var setErr error
	err := socket.Control(func(fd uintptr) {
		setErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(tcpUserTimeout.Milliseconds()))
	})
	return errors.Join(err, setErr)
}

func (c *connection) channel() (*amqp.Channel, error) {
	conn, err := c.connect()
	if err != nil {
		return nil, err
	}
	return conn.Channel()
}

func (c *connection) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if c.conn == nil || c.conn.IsClosed() {
		return
	}
	// A blocked broker never answers a close, and its heartbeats extend any read deadline. A timer therefore
	// closes the socket.
	socket := c.socket
	defer time.AfterFunc(closeTimeout, func() { _ = socket.Close() }).Stop()
	_ = c.conn.Close()
}

// CheckRabbit logs in at each broker, and returns how each attempt went.
func CheckRabbit(cfg config.Bus) (outcomes map[string]error, err error) {
	c, err := newConnection(cfg)
	if err != nil {
		return nil, err
	}
	outcomes = map[string]error{}
	for _, broker := range c.brokers {
		one := &connection{brokers: []amqp.URI{broker}, tls: c.tls}
		_, outcomes[net.JoinHostPort(broker.Host, strconv.Itoa(broker.Port))] = one.connect()
		one.close()
	}
	return outcomes, nil
}
