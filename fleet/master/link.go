package master

import (
	"context"
	"errors"

	"github.com/hashicorp/yamux"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/metrics"
)

// maxRequestsPerLink keeps one slow minion from taking every worker.
const maxRequestsPerLink = 4

// link is the connection of an accepted minion.
type link struct {
	store.KeyRef
	// holder identifies the key on one particular machine, and process identifies one start of the minion.
	holder, process, address string
	session                  *yamux.Session
	// grains is nil until the minion has announced its start. The master's lock guards it.
	grains map[string]string
}

// ping reports whether the minion answers. It closes a connection that looks open but is dead.
func (l *link) ping() bool {
	_, err := l.session.Ping()
	if err != nil {
		_ = l.session.Close()
	}
	return err == nil
}

func (m *master) attach(l, replaced *link) error {
	m.mu.Lock()
	current := m.links[l.Name]
	admitted := m.accepts(l.KeyRef) && (current == nil || current == replaced)
	if admitted {
		m.links[l.Name] = l
		m.linkChanged(l.Name)
	}
	m.mu.Unlock()
	if !admitted {
		return errors.Join(errors.New("its key was withdrawn or used again during the greeting"), l.session.Close())
	}
	if current != nil {
		m.running.Go(func() { _ = current.session.Close() })
	}
	m.running.Go(func() { m.serve(l) })
	return nil
}

func (m *master) detach(l *link) {
	m.mu.Lock()
	if m.links[l.Name] == l {
		delete(m.links, l.Name)
		m.linkChanged(l.Name)
		m.queuePresence(l, false)
	}
	m.mu.Unlock()
	// The session is closed in the background, because that takes seconds if the peer has stopped reading.
	m.running.Go(func() { _ = l.session.Close() })
}

// linkChanged updates the metric, and wakes the tasks that wait on a minion's connection. The caller must
// hold m.mu.
func (m *master) linkChanged(name string) {
	metrics.MinionsConnected.WithLabelValues(m.cfg.Fleet.Cluster).Set(float64(len(m.links)))
	if watched := m.watched[name]; watched != nil {
		close(watched)
		delete(m.watched, name)
	}
}

// queuePresence queues a connect or a disconnect for reportPresence to store. The caller must hold m.mu.
func (m *master) queuePresence(l *link, connected bool) {
	m.unreported[l.Name] = store.Presence{
		Name: l.Name, Fingerprint: l.Fingerprint, Address: l.address, Connected: connected, Grains: l.grains,
	}
	m.presenceChanged.Send()
}

// linkTo returns a minion's connection, or nil, and a channel that is closed when that changes.
func (m *master) linkTo(name string) (*link, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.watched[name] == nil {
		m.watched[name] = make(chan struct{})
	}
	return m.links[name], m.watched[name]
}

func (m *master) serve(l *link) {
	defer m.detach(l)
	requests := make(chan struct{}, maxRequestsPerLink)
	for {
		stream, err := l.session.AcceptStreamWithContext(m.alive)
		if err != nil {
			return
		}
		select {
		case requests <- struct{}{}:
		case <-m.alive.Done():
			return
		}
		m.startWorker(func() {
			defer func() { <-requests }()
			defer context.AfterFunc(m.alive, func() { _ = l.session.Close() })()
			protocol.Answer(stream, func(request protocol.Request) (protocol.Reply, error) { return m.answer(l, request) })
		})
	}
}
