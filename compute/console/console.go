// Package console keeps guests' serial ports open between a caller's requests. Not for import by other
// programs.
package console

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

const (
	// maxBacklog is how much output is kept for a caller that has not read it yet.
	maxBacklog = 256 << 10
	outputWait = time.Second
	// idleTimeout is how long a session stays open while nobody uses it.
	idleTimeout = 30 * time.Second
)

// session holds a guest's serial port open between requests.
type session struct {
	id    string
	close context.CancelFunc
	idle  *time.Timer
	// input holds what is waiting to be typed.
	input chan []byte

	mu sync.Mutex
	// backlog holds the latest output. printed and typed count all the bytes of output and of input so far.
	backlog        []byte
	printed, typed int64
	ended          string
	// changed is closed and replaced whenever there is new output, and when the session ends.
	changed chan struct{}
}

// Consoles has at most one session for each server.
type Consoles struct {
	hypervisor virt.Hypervisor
	log        *slog.Logger
	alive      context.Context
	workers    sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]*session
}

// New returns consoles whose sessions end when ctx does.
func New(ctx context.Context, hypervisor virt.Hypervisor, log *slog.Logger) *Consoles {
	return &Consoles{hypervisor: hypervisor, log: log, alive: ctx, sessions: map[string]*session{}}
}

// Wait returns once every session has ended.
func (s *Consoles) Wait() { s.workers.Wait() }

// Use serves one request of a session: it types the request's input, or returns new output.
func (s *Consoles) Use(ctx context.Context, request wire.ConsoleRequest) (wire.ConsoleOutput, error) {
	session := s.sessionFor(request)
	if session == nil {
		return wire.ConsoleOutput{
			Seen: request.Seen, Ended: "another session has taken the console, or the agent has restarted",
		}, nil
	}
	session.idle.Reset(idleTimeout)
	output, changed, err := session.exchange(request)
	if err != nil || request.Open || len(request.Input)+len(output.Output) > 0 || output.Ended != "" {
		return output, err
	}
	select {
	case <-changed:
	case <-time.After(outputWait):
	case <-ctx.Done():
	}
	output, _, err = session.exchange(request)
	return output, err
}

func (s *Consoles) sessionFor(request wire.ConsoleRequest) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	present := s.sessions[request.ServerID]
	if present != nil && present.id == request.Session {
		return present
	} else if !request.Open {
		return nil
	} else if present != nil {
		present.close()
	}
	ctx, cancel := context.WithCancel(s.alive)
	c := &session{
		id:      request.Session,
		close:   cancel,
		idle:    time.AfterFunc(idleTimeout, cancel),
		input:   make(chan []byte, 64),
		changed: make(chan struct{}),
	}
	inputReader, inputWriter := io.Pipe()
	context.AfterFunc(ctx, func() { _ = inputWriter.Close() })
	s.workers.Go(func() {
		for {
			select {
			case input := <-c.input:
				_, _ = inputWriter.Write(input)
			case <-ctx.Done():
				return
			}
		}
	})
	s.workers.Go(func() {
		defer cancel()
		err := s.hypervisor.Console(ctx, request.ServerID, inputReader, c)
		if err != nil && ctx.Err() == nil {
			s.log.Info("a console has ended", "server", request.ServerID, "reason", err)
		}
		c.update(func() { c.ended = "the guest has stopped, or has no serial port that can be attached to" })
		// The caller has this long to fetch the last output.
		time.AfterFunc(idleTimeout, func() { s.forget(request.ServerID, c) })
	})
	s.sessions[request.ServerID] = c
	return c
}

func (s *Consoles) forget(serverID string, ended *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[serverID] == ended {
		delete(s.sessions, serverID)
	}
}

func (c *session) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

// Write takes the guest's output. It never waits for the caller to read it, because that would block the
// guest.
func (c *session) Write(output []byte) (int, error) {
	c.update(func() {
		c.backlog, c.printed = append(c.backlog, output...), c.printed+int64(len(output))
		c.backlog = c.backlog[max(len(c.backlog)-maxBacklog, 0):]
	})
	return len(output), nil
}

func (c *session) exchange(request wire.ConsoleRequest) (wire.ConsoleOutput, <-chan struct{}, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(request.Input) > 0 {
		// A repeated request has an older offset, so its input is not typed twice.
		if request.Typed == c.typed {
			select {
			case c.input <- request.Input:
				c.typed += int64(len(request.Input))
			default:
				return wire.ConsoleOutput{}, nil, fault.New(fault.Conflict, "The guest is not reading its console.")
			}
		}
		return wire.ConsoleOutput{Seen: request.Seen, Ended: c.ended}, c.changed, nil
	}
	unseen := min(max(c.printed-request.Seen, 0), int64(len(c.backlog)))
	return wire.ConsoleOutput{
		Output: slices.Clone(c.backlog[int64(len(c.backlog))-unseen:]), Seen: c.printed, Ended: c.ended,
	}, c.changed, nil
}
