package transfer

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/ferry/ferry/internal/wire"
)

// spareLife is well within the time for which a receiver waits for the next hello.
const spareLife = helloTimeout / 2

// connection is a sender's connection.
type connection struct {
	socket   *writeBehind
	conn     *tls.Conn
	statuses *bufio.Reader
}

func dial(ctx context.Context, peer wire.Peer, timeout time.Duration) (*connection, error) {
	raw, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", peer.Address)
	if err != nil {
		return nil, err
	}
	socket := &writeBehind{Conn: raw}
	conn := tls.Client(socket, pinned(peer.Fingerprint))
	return &connection{socket, conn, bufio.NewReader(conn)}, nil
}

func (l *connection) greet(h hello) error {
	if l.socket.buffer == nil {
		if err := l.conn.Handshake(); err != nil {
			return err
		}
		l.socket.hold()
	}
	return cmp.Or(json.NewEncoder(l.conn).Encode(h), l.socket.buffer.Flush())
}

func (l *connection) close() { _ = l.socket.Close() }

// idleConnections keeps connections open for a moment, so that the last layer needs no handshake while the guest is off.
type idleConnections struct {
	mu    sync.Mutex
	lines []*idleConnection
}

type idleConnection struct {
	*connection
	address, fingerprint string
	expiry               *time.Timer
}

func (s *idleConnections) put(peer wire.Peer, l *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	spare := &idleConnection{connection: l, address: peer.Address, fingerprint: peer.Fingerprint}
	spare.expiry = time.AfterFunc(spareLife, func() {
		if s.remove(func(other *idleConnection) bool { return other == spare }) != nil {
			l.close()
		}
	})
	s.lines = append(s.lines, spare)
}

func (s *idleConnections) take(peer wire.Peer) *connection {
	return s.remove(func(spare *idleConnection) bool {
		return spare.address == peer.Address && spare.fingerprint == peer.Fingerprint
	})
}

func (s *idleConnections) remove(wanted func(*idleConnection) bool) *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.IndexFunc(s.lines, wanted)
	if at < 0 {
		return nil
	}
	spare := s.lines[at]
	spare.expiry.Stop()
	s.lines = slices.Delete(s.lines, at, at+1)
	return spare.connection
}
