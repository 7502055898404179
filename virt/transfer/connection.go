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

	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/wire"
)

// idleTimeout is how long an idle connection is kept. It is well within the receiver's wait for the next
// hello.
const idleTimeout = helloTimeout / 2

// connection is a sender's connection.
type connection struct {
	socket   *bufferedWriteConn
	conn     *tls.Conn
	statuses *bufio.Reader
}

func dial(ctx context.Context, peer wire.Peer, timeout time.Duration) (*connection, error) {
	raw, err := cable.DialBare(ctx, &net.Dialer{Timeout: timeout}, peer.Address)
	if err != nil {
		return nil, err
	}
	socket := &bufferedWriteConn{Conn: raw}
	conn := tls.Client(cable.Of(ctx).Carry(socket), pinnedTLSConfig(peer.Fingerprint))
	return &connection{socket, conn, bufio.NewReader(conn)}, nil
}

func (c *connection) sendHello(h hello) error {
	if c.socket.buffer == nil {
		if err := c.conn.Handshake(); err != nil {
			return err
		}
		c.socket.startBuffering()
	}
	return cmp.Or(json.NewEncoder(c.conn).Encode(h), c.socket.buffer.Flush())
}

func (c *connection) close() { _ = c.conn.NetConn().Close() }

// idleConnections keeps connections open for a moment, so that the last layer needs no handshake while the
// guest is off.
type idleConnections struct {
	mu    sync.Mutex
	conns []*idleConnection
}

type idleConnection struct {
	*connection
	address, fingerprint string
	expiry               *time.Timer
}

func (s *idleConnections) put(peer wire.Peer, c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := &idleConnection{connection: c, address: peer.Address, fingerprint: peer.Fingerprint}
	idle.expiry = time.AfterFunc(idleTimeout, func() {
		if s.remove(func(other *idleConnection) bool { return other == idle }) != nil {
			c.close()
		}
	})
	s.conns = append(s.conns, idle)
}

func (s *idleConnections) take(peer wire.Peer) *connection {
	return s.remove(func(idle *idleConnection) bool {
		return idle.address == peer.Address && idle.fingerprint == peer.Fingerprint
	})
}

func (s *idleConnections) remove(wanted func(*idleConnection) bool) *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.IndexFunc(s.conns, wanted)
	if at < 0 {
		return nil
	}
	idle := s.conns[at]
	idle.expiry.Stop()
	s.conns = slices.Delete(s.conns, at, at+1)
	return idle.connection
}
