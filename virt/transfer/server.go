package transfer

import (
	"bufio"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/selfsigned"
)

const helloTimeout = 10 * time.Second

// Inbox is what one ticket admits a sender to. Its calls never overlap.
type Inbox interface {
	// Expect returns where to write the named file, or "" if it has been accepted before.
	Expect(ctx context.Context, name string, size, allocated int64) (path string, err error)
	// Accept takes over a file that is whole and on disk.
	Accept(ctx context.Context, name, path string) error
}

// Server receives files.
type Server struct {
	// Fingerprint identifies the server's key to senders.
	Fingerprint string

	tls   *tls.Config
	stall time.Duration
	log   *slog.Logger

	mu sync.Mutex
	// tickets is keyed by digest, so that the time a lookup takes tells nothing of a ticket.
	tickets map[[sha256.Size]byte]*admission
}

// admission is a ticket in force. It serves one connection at a time.
type admission struct {
	inbox Inbox
	// hangUp ends the latest connection. Server.mu guards it.
	hangUp context.CancelFunc
	// busy is held by the connection being served, and guards refusal.
	busy    sync.Mutex
	refusal string
}

// NewServer returns a server whose key is kept in keyPath. It drops a sender that is silent for stall.
func NewServer(keyPath string, stall time.Duration, log *slog.Logger) (*Server, error) {
	certificate, err := selfsigned.Load(keyPath)
	if err != nil {
		return nil, err
	}
	return &Server{
		Fingerprint: selfsigned.Fingerprint(certificate.Leaf),
		stall:       stall,
		log:         log,
		tickets:     map[[sha256.Size]byte]*admission{},
		tls: &tls.Config{
			MinVersion: tls.VersionTLS13, NextProtos: []string{protocol}, Certificates: []tls.Certificate{certificate},
		},
	}, nil
}

// Admit lets the ticket's holder send to inbox.
func (s *Server) Admit(ticket string, inbox Inbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if key := sha256.Sum256([]byte(ticket)); s.tickets[key] == nil {
		s.tickets[key] = &admission{inbox: inbox, hangUp: func() {}}
	}
}

// Revoke ends a ticket. Once it returns, nothing more is written under it.
func (s *Server) Revoke(ticket string) {
	key := sha256.Sum256([]byte(ticket))
	s.mu.Lock()
	a := s.tickets[key]
	delete(s.tickets, key)
	if a != nil {
		a.hangUp()
	}
	s.mu.Unlock()
	if a != nil {
		a.busy.Lock()
		defer a.busy.Unlock()
	}
}

// Serve receives on listener until ctx ends, then closes it and waits for the connections.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	var connections sync.WaitGroup
	defer connections.Wait()
	for {
		conn, err := listener.Accept()
		if err == nil {
			connections.Go(func() {
				_ = panics.Catch(ctx, s.log, func() error { // the sender sees its connection close
					s.handle(ctx, conn)
					return nil
				})
			})
		} else if errors.Is(err, net.ErrClosed) || backoff.Sleep(ctx, 100*time.Millisecond) != nil {
			return
		}
	}
}

func (s *Server) handle(serving context.Context, socket net.Conn) {
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(serving, func() { _ = socket.Close() })()
	conn := tls.Server(newReadAhead(socket), s.tls)
	r := &incomingFile{conn: conn, reader: bufio.NewReader(conn), stall: s.stall}
	for more := true; more; {
		_ = conn.SetDeadline(time.Now().Add(helloTimeout))
		greeting, err := readLine[hello](r.reader)
		more = err == nil && s.take(serving, socket, r, greeting)
	}
}

// take receives one file, and reports whether the connection is fit for another.
func (s *Server) take(serving context.Context, socket net.Conn, r *incomingFile, greeting hello) bool {
	ctx, hangUp := context.WithCancel(serving)
	defer hangUp()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	a := s.takeOver(greeting.Ticket, hangUp)
	if a == nil {
		r.tell(status{Refusal: "the transfer ticket is wrong or has expired"})
		return false
	}
	a.busy.Lock()
	defer a.busy.Unlock()
	if ctx.Err() != nil {
		return false
	}
	var err error
	// A refusal is kept, because a sender that was busy writing may not have heard it.
	if a.refusal == "" {
		err = r.receive(ctx, a.inbox, greeting)
	}
	if refused, ok := errors.AsType[*RefusedError](err); ok && ctx.Err() == nil {
		a.refusal = refused.Reason
	}
	if a.refusal != "" {
		r.tell(status{Refusal: a.refusal})
	}
	if err != nil && ctx.Err() == nil {
		s.log.Warn("a transfer broke off", "file", greeting.Name, "from", socket.RemoteAddr(), "error", err)
	}
	return err == nil && a.refusal == ""
}

// takeOver hangs up on the ticket's earlier connection, which its sender has given up for dead.
func (s *Server) takeOver(ticket string, hangUp context.CancelFunc) *admission {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.tickets[sha256.Sum256([]byte(ticket))]
	if a != nil {
		a.hangUp()
		a.hangUp = hangUp
	}
	return a
}
