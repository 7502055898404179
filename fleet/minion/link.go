package minion

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
)

// link is a connection on which the master has accepted this minion.
type link struct {
	session *yamux.Session
	key     ed25519.PublicKey
	// masterTime is the master's time in its Welcome, and greeted is this host's time at that greeting.
	masterTime, greeted time.Time
}

// now returns the master's time. It counts on from the greeting by the monotonic clock, so it does not matter
// if this host's wall clock is wrong or is changed.
func (l *link) now() time.Time { return l.masterTime.Add(time.Since(l.greeted)) }

func (m *minion) connect(ctx context.Context) (*link, error) {
	conn, err := cable.Dial(ctx, &net.Dialer{Timeout: protocol.Timeout}, m.cfg.Minion.Master)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	l, err := m.greet(tls.Client(conn, m.identity.TLS()))
	if err != nil {
		_ = conn.Close()
	}
	return l, err
}

func (m *minion) greet(conn *tls.Conn) (*link, error) {
	key, fingerprint, err := protocol.Peer(conn)
	if err != nil {
		return nil, err
	}
	secret, tokenFingerprint, _ := strings.Cut(strings.TrimSpace(m.cfg.Minion.Token), ".")
	if err := m.checkMaster(fingerprint, tokenFingerprint); err != nil {
		return nil, err
	}
	// The time is taken before the master reads its clock, so that a delay makes orders expire sooner and never
	// later.
	l := &link{key: key, greeted: time.Now()}
	hello := protocol.Hello{
		Name: m.name, Cluster: m.cfg.Fleet.Cluster, Token: secret, Machine: m.machine, Process: m.process,
	}
	if err := protocol.Write(conn, hello); err != nil {
		return nil, err
	}
	welcome, err := protocol.Read[protocol.Welcome](conn, protocol.MaxGreeting)
	if err != nil {
		return nil, err
	}
	// The master's fingerprint is pinned only if it has stored this minion's key. Another cluster's master, for
	// example, has not.
	if welcome.State != "" && readText(m.path(pinFile)) != fingerprint {
		if err := durable.WriteFile(m.path(pinFile), []byte(fingerprint+"\n"), 0o600); err != nil {
			return nil, err
		}
	}
	if welcome.Refusal != "" {
		return nil, errors.New("the master says: " + welcome.Refusal)
	}
	l.masterTime = welcome.Now
	l.session, err = protocol.Multiplex(conn, yamux.Client, m.cfg.Fleet.Keepalive.Duration)
	return l, err
}

// pinFile holds the fingerprint of the master that this minion trusts.
const pinFile = "master.fingerprint"

func (m *minion) checkMaster(fingerprint, tokenFingerprint string) error {
	pinned, err := os.ReadFile(m.path(pinFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	want := cmp.Or(m.cfg.Minion.MasterFingerprint, strings.TrimSpace(string(pinned)), tokenFingerprint, fingerprint)
	if !strings.EqualFold(want, fingerprint) {
		return fmt.Errorf("the master's key is %s, not %s; if it was replaced on purpose, set minion.master_fingerprint",
			fingerprint, want)
	}
	return nil
}

// serve takes orders until the connection ends, and returns the reason why it ended.
func (m *minion) serve(ctx context.Context, l *link) error {
	defer func() { _ = l.session.Close() }()
	defer context.AfterFunc(ctx, func() { _ = l.session.Close() })()
	m.setLink(l)
	defer m.setLink(nil)
	// Start is sent in the background so that orders are taken meanwhile. Otherwise all the master's workers
	// could be waiting to deliver orders, with none left to answer Start.
	announced := make(chan error, 1)
	m.running.Go(func() {
		_, err := protocol.Call(ctx, l.session, protocol.Request{Start: &protocol.Start{Grains: m.grains()}})
		announced <- err
		if err != nil {
			_ = l.session.Close()
		}
	})
	for {
		stream, err := l.session.AcceptStream()
		if err != nil {
			return fmt.Errorf("the connection ended: %w", cmp.Or(<-announced, err))
		}
		m.running.Go(func() {
			protocol.Answer(stream, func(d protocol.Delivery) (protocol.Reply, error) {
				return protocol.Reply{}, m.handleOrder(l, d)
			})
		})
	}
}

func (m *minion) setLink(l *link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.linkChanged)
	m.link, m.linkChanged = l, make(chan struct{})
}

func (m *minion) checkLink(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.link == nil {
		return errors.New("not connected")
	}
	return nil
}

func (m *minion) awaitLink(ctx context.Context) (*link, error) {
	for {
		m.mu.Lock()
		l, linkChanged := m.link, m.linkChanged
		m.mu.Unlock()
		if l != nil {
			return l, nil
		}
		select {
		case <-linkChanged:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// callMaster repeats a request, over as many connections as it takes, until the master gives a definite
// answer.
func (m *minion) callMaster(ctx context.Context, request protocol.Request) (protocol.Reply, error) {
	delay := backoff.Delay{Min: 50 * time.Millisecond, Max: 2 * time.Second}
	for {
		l, err := m.awaitLink(ctx)
		if err != nil {
			return protocol.Reply{}, err
		}
		reply, err := protocol.Call(ctx, l.session, request)
		if !fault.Is(err, fault.Unavailable) && !fault.Is(err, fault.Internal) || delay.Wait(ctx) != nil {
			return reply, err
		}
	}
}
