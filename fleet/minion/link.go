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
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
)

// link is a connection on which the master has accepted this minion.
type link struct {
	session *yamux.Session
	key     ed25519.PublicKey
	// masterTime is what the master's clock showed at greeted.
	masterTime, greeted time.Time
}

// now is the master's time. It runs on the monotonic clock, so this host's own may be wrong or be set.
func (l *link) now() time.Time { return l.masterTime.Add(time.Since(l.greeted)) }

func (m *minion) connect(ctx context.Context) (*link, error) {
	conn, err := (&net.Dialer{Timeout: protocol.Patience}).DialContext(ctx, "tcp", m.cfg.Minion.Master)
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
	secret, tokensMaster, _ := strings.Cut(strings.TrimSpace(m.cfg.Minion.Token), ".")
	if err := m.checkMaster(fingerprint, tokensMaster); err != nil {
		return nil, err
	}
	// Taken before the master reads its clock, so that a delay makes orders expire sooner and never later.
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
	// A master that has not stored this key, such as another cluster's, is not worth remembering.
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

const pinFile = "master.fingerprint"

func (m *minion) checkMaster(fingerprint, tokensMaster string) error {
	pinned, err := os.ReadFile(m.path(pinFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	want := cmp.Or(m.cfg.Minion.MasterFingerprint, strings.TrimSpace(string(pinned)), tokensMaster, fingerprint)
	if !strings.EqualFold(want, fingerprint) {
		return fmt.Errorf("the master's key is %s, not %s; if it was replaced on purpose, set minion.master_fingerprint",
			fingerprint, want)
	}
	return nil
}

// serve takes orders until the connection ends, and says why it did.
func (m *minion) serve(ctx context.Context, l *link) error {
	defer func() { _ = l.session.Close() }()
	defer context.AfterFunc(ctx, func() { _ = l.session.Close() })()
	m.setLink(l)
	defer m.setLink(nil)
	// Orders are taken meanwhile: the master's workers may all be delivering, with none left to answer this.
	announced := make(chan error, 1)
	m.running.Go(func() {
		_, err := protocol.Call(ctx, l.session, protocol.Request{Start: &protocol.Start{Grains: m.grains()}})
		if announced <- err; err != nil {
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
				return protocol.Reply{}, m.take(l, d)
			})
		})
	}
}

func (m *minion) setLink(l *link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.relinked)
	m.link, m.relinked = l, make(chan struct{})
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
		l, relinked := m.link, m.relinked
		m.mu.Unlock()
		if l != nil {
			return l, nil
		}
		select {
		case <-relinked:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// ask repeats a request, over as many connections as it takes, until the master gives a definite answer.
func (m *minion) ask(ctx context.Context, request protocol.Request) (protocol.Reply, error) {
	for delay := (backoff.Delay{Min: 50 * time.Millisecond, Max: 2 * time.Second}); ; {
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
