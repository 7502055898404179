package transfer

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/wire"
)

const (
	// controlStream is the name of the stream that an Inbox serves itself.
	controlStream = "control"
	// maxMessage bounds one message of a control stream. The largest holds a domain's XML and its console log.
	maxMessage = 4 << 20
	// maxUnsent bounds what the kernel queues beyond the data in flight. QEMU takes what it has written for
	// sent, so a longer queue would add to the guest's pause.
	maxUnsent = 128 << 10
)

// Controller is an Inbox that also takes a control stream. That holds the ticket as a file does: it ends the
// ticket's earlier connection, and Revoke ends it and waits for Control to return.
type Controller interface {
	Control(ctx context.Context, stream *Stream)
}

// Stream is a connection that carries messages or bytes both ways, in place of files.
type Stream struct {
	conn   *tls.Conn
	reader *bufio.Reader
	// socket is nil at the receiver, which does not buffer what it writes.
	socket *bufferedWriteConn
	// carried counts the bytes of the messages, both ways.
	carried int64
}

// OpenControl opens the control stream of the peer's ticket. It is closed when ctx ends. A *RefusedError means
// that the ticket is not in force.
func (s *Sender) OpenControl(ctx context.Context, peer wire.Peer, timeout time.Duration) (*Stream, error) {
	return openStream(ctx, peer, controlStream, timeout)
}

func openStream(ctx context.Context, peer wire.Peer, name string, timeout time.Duration) (*Stream, error) {
	c, err := dial(ctx, peer, timeout)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, c.close)
	if raw, err := c.socket.Conn.(*net.TCPConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
		})
	}
	_ = c.conn.SetDeadline(time.Now().Add(timeout))
	var answer status
	err = c.sendHello(hello{Ticket: peer.Ticket, Stream: name})
	if err == nil {
		answer, err = readLine[status](c.statuses)
	}
	if err == nil && answer.Refusal != "" {
		err = &RefusedError{answer.Refusal}
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return &Stream{conn: c.conn, reader: c.statuses, socket: c.socket}, c.conn.SetDeadline(time.Time{})
}

func (s *Stream) write(data []byte) error {
	_, err := s.conn.Write(data)
	if err != nil || s.socket == nil {
		return err
	}
	return s.socket.buffer.Flush()
}

// Send writes one message.
func Send[Message any](s *Stream, message Message) error {
	encoded, err := json.Marshal(message)
	if err != nil {
		return err
	}
	s.carried += int64(len(encoded))
	// A decoder needs the byte after a string or a number to see that it has ended.
	return s.write(append(encoded, '\n'))
}

// Receive reads one message. The two ends must take turns.
func Receive[Message any](s *Stream) (message Message, err error) {
	decoder := json.NewDecoder(io.LimitReader(s.reader, maxMessage))
	err = decoder.Decode(&message)
	s.carried += decoder.InputOffset()
	return message, err
}

// Carried counts the bytes of the messages that have gone either way.
func (s *Stream) Carried() int64 { return s.carried }

// SetDeadline fails the stream's reads and writes after the given time.
func (s *Stream) SetDeadline(deadline time.Time) { _ = s.conn.SetDeadline(deadline) }

// Relay joins a local connection to a named stream of the peer, under the cap on bandwidth. It tells moved of
// each amount that it sends, and of 0 for what it receives. It closes local, and returns once both directions
// have ended.
func (s *Sender) Relay(ctx context.Context, peer wire.Peer, name string, local net.Conn, moved func(sent int64)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = local.Close() })
	stream, err := openStream(ctx, peer, name, s.stallTimeout)
	if err != nil {
		return err
	}
	var counted int64
	return stream.join(local, min(s.chunk, socketBuffer/2), cancel, func(data []byte) error {
		err := cmp.Or(s.limiter.WaitN(ctx, len(data)), stream.write(data))
		moved(stream.socket.written - counted)
		counted = stream.socket.written
		return err
	}, func() { moved(0) })
}

// join copies both ways, and passes the end of each direction on. abort must close both connections.
func (s *Stream) join(local net.Conn, chunk int, abort func(), send func([]byte) error, received func()) error {
	var first error
	var once sync.Once
	pump := func(from io.Reader, size int, write func([]byte) error, end func() error) {
		buffer := make([]byte, size)
		var err error
		for err == nil {
			var n int
			n, err = from.Read(buffer)
			if n > 0 {
				err = cmp.Or(write(buffer[:n]), err)
			}
		}
		if errors.Is(err, io.EOF) {
			_ = end() // The other side may have closed already.
			return
		}
		once.Do(func() { first = err })
		abort()
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { pump(local, chunk, send, s.closeWrite) })
	pump(s.reader, socketBuffer, func(data []byte) error {
		received()
		_, err := local.Write(data)
		return err
	}, func() error { return closeWrite(local) })
	pumps.Wait()
	return first
}

// closeWrite lifts the deadline that crypto/tls sets after its last record, since that may still be buffered.
func (s *Stream) closeWrite() error {
	err := s.conn.CloseWrite()
	if err != nil || s.socket == nil {
		return err
	}
	return cmp.Or(s.socket.SetWriteDeadline(time.Time{}), s.socket.buffer.Flush())
}

func closeWrite(conn net.Conn) error {
	if half, can := conn.(interface{ CloseWrite() error }); can {
		return half.CloseWrite()
	}
	return conn.Close()
}

// relay is a ticket for streams that end in local connections.
type relay struct {
	alive context.Context
	dial  func(ctx context.Context, name string) (net.Conn, error)
}

// AdmitRelays returns a new ticket, under which each stream of a Sender.Relay is joined to the connection that
// dial gives for its name. The ticket and its streams end with ctx.
func (s *Server) AdmitRelays(
	ctx context.Context, dial func(ctx context.Context, name string) (net.Conn, error),
) (ticket string) {
	ticket = rand.Text()
	key := sha256.Sum256([]byte(ticket))
	s.relays.Store(key, relay{ctx, dial})
	context.AfterFunc(ctx, func() { s.relays.Delete(key) })
	return ticket
}

func (s *Server) serveRelay(socket net.Conn, r *incomingFile, request hello) {
	found, admitted := s.relays.Load(sha256.Sum256([]byte(request.Ticket)))
	if !admitted {
		r.sendStatus(status{Refusal: wrongTicket})
		return
	}
	ctx, cancel := context.WithCancel(found.(relay).alive)
	defer cancel()
	local, err := found.(relay).dial(ctx, request.Stream)
	if err != nil {
		r.sendStatus(status{Refusal: err.Error()})
		return
	}
	context.AfterFunc(ctx, func() { _ = errors.Join(local.Close(), socket.Close()) })
	stream := r.acceptStream()
	// The sender sees any failure as well, and reports it.
	_ = stream.join(local, socketBuffer, cancel, stream.write, func() {})
}

func (r *incomingFile) acceptStream() *Stream {
	r.sendStatus(status{})
	_ = r.conn.SetDeadline(time.Time{})
	return &Stream{conn: r.conn, reader: r.reader}
}

// Read implements io.Reader, for a stream that carries neither Send's messages nor a relay.
func (s *Stream) Read(data []byte) (int, error) { return s.reader.Read(data) }

// Write implements io.Writer for such a stream.
func (s *Stream) Write(data []byte) (int, error) { return len(data), s.write(data) }

// Throttle returns a writer to a stream that this sender has opened. It keeps to the cap on bandwidth, and adds what
// it puts on the network to sent. Each write gives the peer the stall timeout to take it and to answer.
func (s *Sender) Throttle(ctx context.Context, stream *Stream, sent *atomic.Int64) io.Writer {
	return throttled{s, ctx, stream, sent}
}

type throttled struct {
	*Sender
	alive  context.Context
	stream *Stream
	sent   *atomic.Int64
}

func (t throttled) Write(data []byte) (n int, err error) {
	for part := range slices.Chunk(data, t.chunk) {
		if err := t.limiter.WaitN(t.alive, len(part)); err != nil {
			return n, err
		}
		t.stream.SetDeadline(time.Now().Add(t.stallTimeout))
		err := t.stream.write(part)
		t.sent.Add(t.stream.socket.written)
		t.stream.socket.written = 0
		if err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}
