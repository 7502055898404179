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
	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/selfsigned"
)

const (
	helloTimeout = 10 * time.Second
	wrongTicket  = "the transfer ticket is wrong or has expired"
)

// Inbox is the destination of the files that are sent under one ticket. Its calls never overlap.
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

	tls          *tls.Config
	stallTimeout time.Duration
	log          *slog.Logger

	mu sync.Mutex
	// tickets is keyed by digest, so that the time a lookup takes tells nothing of a ticket.
	tickets map[[sha256.Size]byte]*ticketState
	// relays maps the digests of AdmitRelays' tickets to their relay.
	relays sync.Map
}

// ticketState belongs to a ticket that is in force. A ticket serves one connection at a time.
type ticketState struct {
	inbox Inbox
	// disconnect ends the latest connection. Server.mu guards it.
	disconnect context.CancelFunc
	// busy is held by the connection being served, and guards refusal.
	busy    sync.Mutex
	refusal string
}

// NewServer returns a server whose key is kept in keyPath. It drops a sender that is silent for stallTimeout.
func NewServer(keyPath string, stallTimeout time.Duration, log *slog.Logger) (*Server, error) {
	certificate, err := selfsigned.Load(keyPath)
	if err != nil {
		return nil, err
	}
	return &Server{
		Fingerprint:  selfsigned.Fingerprint(certificate.Leaf),
		stallTimeout: stallTimeout,
		log:          log,
		tickets:      map[[sha256.Size]byte]*ticketState{},
		tls: &tls.Config{
			MinVersion: tls.VersionTLS13, NextProtos: []string{protocol}, Certificates: []tls.Certificate{certificate},
		},
	}, nil
}

// Admit lets the ticket's holder send to inbox.
func (s *Server) Admit(ticket string, inbox Inbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := sha256.Sum256([]byte(ticket))
	if s.tickets[key] == nil {
		s.tickets[key] = &ticketState{inbox: inbox, disconnect: func() {}}
	}
}

// Revoke ends a ticket. Once it returns, nothing more is written under it.
func (s *Server) Revoke(ticket string) {
	key := sha256.Sum256([]byte(ticket))
	s.mu.Lock()
	state := s.tickets[key]
	delete(s.tickets, key)
	if state != nil {
		state.disconnect()
	}
	s.mu.Unlock()
	if state != nil {
		// Taking the lock waits for the connection that is being served to stop writing.
		state.busy.Lock()
		defer state.busy.Unlock()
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
				// After a panic, the sender sees its connection close.
				_ = panics.Catch(ctx, s.log, func() error {
					s.handle(ctx, cable.Of(ctx).Carry(conn))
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
	conn := tls.Server(newBufferedReadConn(socket), s.tls)
	r := &incomingFile{conn: conn, reader: bufio.NewReader(conn), stallTimeout: s.stallTimeout}
	for more := true; more; {
		_ = conn.SetDeadline(time.Now().Add(helloTimeout))
		request, err := readLine[hello](r.reader)
		if err == nil && request.Stream != "" && request.Stream != controlStream {
			s.serveRelay(socket, r, request)
			return
		}
		more = err == nil && s.serveFile(serving, socket, r, request)
	}
}

// serveFile receives one file or serves a control stream, and reports whether the connection can carry another.
func (s *Server) serveFile(serving context.Context, socket net.Conn, r *incomingFile, request hello) bool {
	ctx, disconnect := context.WithCancel(serving)
	defer disconnect()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	state := s.takeOver(request.Ticket, disconnect)
	if state == nil {
		r.sendStatus(status{Refusal: wrongTicket})
		return false
	}
	state.busy.Lock()
	defer state.busy.Unlock()
	if ctx.Err() != nil {
		return false
	}
	if controller, ok := state.inbox.(Controller); ok && request.Stream == controlStream {
		state.refusal = "" // The sender begins anew, and a standby's ticket outlasts the cause.
		controller.Control(ctx, r.acceptStream())
		return false
	}
	var err error
	// A refusal is remembered, because a sender that was busy writing may not have read it.
	if state.refusal == "" {
		err = r.receive(ctx, state.inbox, request)
	}
	refused, ok := errors.AsType[*RefusedError](err)
	if ok && ctx.Err() == nil {
		state.refusal = refused.Reason
	}
	if state.refusal != "" {
		r.sendStatus(status{Refusal: state.refusal})
	}
	if err != nil && ctx.Err() == nil {
		s.log.Warn("a transfer broke off", "file", request.Name, "from", socket.RemoteAddr(), "error", err)
	}
	return err == nil && state.refusal == ""
}

// takeOver closes the ticket's earlier connection, which its sender has abandoned. It returns nil for an
// unknown ticket.
func (s *Server) takeOver(ticket string, disconnect context.CancelFunc) *ticketState {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.tickets[sha256.Sum256([]byte(ticket))]
	if state != nil {
		state.disconnect()
		state.disconnect = disconnect
	}
	return state
}
