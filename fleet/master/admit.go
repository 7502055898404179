package master

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
)

// maxGreetings limits the connections whose keys have not been checked yet. Further connections wait in the
// kernel's queue.
const maxGreetings = 256

func (m *master) accept(ctx context.Context, listener net.Listener) error {
	greetings, settings := make(chan struct{}, maxGreetings), m.identity.TLS()
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil && err != nil {
			return nil
		} else if err != nil {
			m.log.Warn("cannot take a connection; a master needs an open file for each minion", "error", err)
			_ = backoff.Sleep(ctx, time.Second)
			continue
		}
		greetings <- struct{}{}
		m.running.Go(func() {
			defer func() { <-greetings }()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			if err := m.greet(tls.Server(conn, settings)); err != nil {
				m.log.Debug("turned a connection away", "from", conn.RemoteAddr(), "reason", err)
				_ = conn.Close()
			}
		})
	}
}

// greet exchanges the Hello and the Welcome. It is the only code that a minion whose key is not accepted can
// reach.
func (m *master) greet(conn *tls.Conn) error {
	_, fingerprint, err := protocol.Peer(conn)
	if err != nil {
		return err
	}
	hello, err := protocol.Read[protocol.Hello](conn, protocol.MaxGreeting)
	if err != nil {
		return err
	}
	l := &link{
		KeyRef: store.KeyRef{Name: hello.Name, Fingerprint: fingerprint}, process: hello.Process,
		holder: protocol.Digest([]byte(fingerprint + hello.Machine)),
	}
	l.address, _, _ = net.SplitHostPort(conn.RemoteAddr().String())
	state, refusal := m.authorize(l, hello)
	var replaced *link
	if refusal == nil {
		replaced, refusal = m.checkClone(l)
	}
	welcome := protocol.Welcome{State: state, Now: time.Now()}
	if refusal != nil {
		welcome.Refusal = fault.From(refusal).Message
		_ = protocol.Write(conn, welcome)
		return refusal
	}
	if err := protocol.Write(conn, welcome); err != nil {
		return err
	}
	l.session, err = protocol.Multiplex(conn, yamux.Server, m.cfg.Fleet.Keepalive.Duration)
	if err != nil {
		return err
	}
	return m.attach(l, replaced)
}

func refuse(format string, args ...any) error { return fault.New(fault.Forbidden, format, args...) }

func (m *master) authorize(l *link, hello protocol.Hello) (execution.KeyState, error) {
	cluster := m.cfg.Fleet.Cluster
	if !config.IsName(hello.Name) {
		return "", refuse("a minion's name must be %s", config.NameRule)
	}
	if hello.Cluster != cluster {
		return "", refuse("this is the master of cluster %s, and the minion's fleet.cluster is %.200q",
			cluster, hello.Cluster)
	}
	m.mu.Lock()
	known := m.accepts(l.KeyRef)
	m.mu.Unlock()
	if known {
		return execution.KeyAccepted, nil
	}
	<-m.starting.Done()
	central, err := m.centralStore()
	if err != nil {
		return "", err
	}
	key, err := central.Enrol(m.alive,
		store.Applicant{KeyRef: l.KeyRef, Cluster: cluster, Address: l.address, Token: hello.Token},
		m.cfg.Master.MaxWaitingKeys)
	switch {
	case err != nil:
		return "", err
	case key.Cluster != cluster:
		return key.State, refuse("its key belongs to cluster %s; to move it, run `ferry key delete %s`",
			key.Cluster, key.Name)
	case key.State == execution.KeyAccepted:
		return key.State, m.refreshRoster(m.alive, central)
	case key.State == execution.KeyRejected:
		return key.State, refuse("its key was rejected")
	case key.State == execution.KeyDenied:
		return key.State, refuse("another key has the name %s; see `ferry key list`", key.Name)
	case hello.Token != "":
		return key.State, refuse(
			"its token is used, expired or for another minion, so its key waits for `ferry key accept %s`", key.Name)
	}
	return key.State, refuse("its key waits for `ferry key accept %s`", key.Name)
}

// checkClone returns the existing connection that l replaces, if there is one. If that connection belongs to
// another process and still answers, two machines have the same key, and l is refused.
func (m *master) checkClone(l *link) (replaced *link, err error) {
	m.mu.Lock()
	first := m.links[l.Name]
	m.mu.Unlock()
	if first == nil || first.process == l.process || !first.ping() {
		return first, nil
	}
	conflict := fmt.Sprintf("a second minion at %s used this key while the one at %s was connected",
		l.address, first.address)
	if central, err := m.centralStore(); err == nil {
		// The error is ignored, because the clone connects again soon and is reported then.
		_ = central.ReportClone(m.alive, l.Name, l.Fingerprint, conflict)
	}
	return nil, refuse(
		"another running minion has this key, so this one is a clone: give it a name and a state directory of its own",
	)
}
