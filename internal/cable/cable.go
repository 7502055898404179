// Package cable lets `ferry dev` cut a host off from the network, although its hosts share one machine. A
// role finds its cable in its context. In production there is none, and nothing here has any effect.
package cable

import (
	"context"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"
)

// pollInterval is how soon a connection notices that its cable has been mended.
const pollInterval = 20 * time.Millisecond

// Cut is a set of the kinds of traffic that do not pass.
type Cut uint32

// The kinds of traffic. The first two are TCP connections, to the master and between agents.
const (
	TCPOut Cut = 1 << iota
	TCPIn
	BrokerOut
	BrokerIn
	// Power makes the connections that are cut fail at once, so that a role with no process of its own ends quickly.
	Power

	All = TCPOut | TCPIn | BrokerOut | BrokerIn
)

// Cable returns what is cut at present.
type Cable func() Cut

type contextKey struct{}

// With returns a context whose connections go through c.
func With(ctx context.Context, c Cable) context.Context {
	return context.WithValue(ctx, contextKey{}, c)
}

// Of returns the context's cable, or nil.
func Of(ctx context.Context) Cable {
	c, _ := ctx.Value(contextKey{}).(Cable)
	return c
}

// FromFile returns a cable whose state another process keeps in a file, as a decimal number.
func FromFile(path string) Cable {
	return func() Cut {
		text, _ := os.ReadFile(path)
		cut, _ := strconv.ParseUint(string(text), 10, 32)
		return Cut(cut)
	}
}

// Blocks reports whether any of the given kinds of traffic is cut.
func (c Cable) Blocks(kinds Cut) bool { return c != nil && c()&kinds != 0 }

// Dial makes a TCP connection through the context's cable.
func Dial(ctx context.Context, dialer *net.Dialer, address string) (net.Conn, error) {
	raw, err := DialBare(ctx, dialer, address)
	if err != nil {
		return nil, err
	}
	return Of(ctx).Carry(raw), nil
}

// DialBare is Dial for a caller that needs the socket itself, and calls Carry. A connection is made only while
// both directions pass.
func DialBare(ctx context.Context, dialer *net.Dialer, address string) (net.Conn, error) {
	for began := time.Now(); Of(ctx).Blocks(TCPOut | TCPIn); time.Sleep(pollInterval) {
		if ctx.Err() != nil || dialer.Timeout > 0 && time.Since(began) > dialer.Timeout {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.ErrDeadlineExceeded}
		}
	}
	return dialer.DialContext(ctx, "tcp", address)
}

// Carry returns a connection that stalls while the cable is cut, as TCP does, and loses nothing.
func (c Cable) Carry(raw net.Conn) net.Conn {
	if c == nil {
		return raw
	}
	return &conn{Conn: raw, cable: c}
}

type conn struct {
	net.Conn
	cable                       Cable
	closed                      atomic.Bool
	readDeadline, writeDeadline atomic.Pointer[time.Time]
	// held is what arrived during a cut, and has not been read yet.
	held []byte
}

func (c *conn) await(kind Cut, deadline *atomic.Pointer[time.Time]) error {
	for ; c.cable.Blocks(kind); time.Sleep(pollInterval) {
		if c.closed.Load() || c.cable.Blocks(Power) {
			return net.ErrClosed
		} else if at := deadline.Load(); at != nil && !at.IsZero() && time.Now().After(*at) {
			return os.ErrDeadlineExceeded
		}
	}
	return nil
}

func (c *conn) Read(p []byte) (int, error) {
	if len(c.held) == 0 {
		n, err := c.Conn.Read(p)
		if n == 0 || !c.cable.Blocks(TCPIn) {
			return n, err
		}
		c.held = append(c.held, p[:n]...)
	}
	if err := c.await(TCPIn, &c.readDeadline); err != nil {
		return 0, err
	}
	n := copy(p, c.held)
	c.held = c.held[n:]
	return n, nil
}

func (c *conn) Write(p []byte) (int, error) {
	if err := c.await(TCPOut, &c.writeDeadline); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	c.closed.Store(true)
	return c.Conn.Close()
}

func (c *conn) SetDeadline(t time.Time) error {
	c.readDeadline.Store(&t)
	c.writeDeadline.Store(&t)
	return c.Conn.SetDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.readDeadline.Store(&t)
	return c.Conn.SetReadDeadline(t)
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.writeDeadline.Store(&t)
	return c.Conn.SetWriteDeadline(t)
}
