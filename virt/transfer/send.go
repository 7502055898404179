package transfer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/space"
)

// Sender sends a host's files, all under one cap on bandwidth.
type Sender struct {
	limiter *rate.Limiter
	chunk   int
	stall   time.Duration
	// measured is the bytes a second of the last large file.
	measured atomic.Int64
	spare    idleConnections
}

const (
	assumedRate = 125_000_000 // 1 Gbit/s
	largeFile   = 16 << 20
)

// Rate is the bytes a second to expect: what was last measured, or else 1 Gbit/s, within the cap.
func (s *Sender) Rate() float64 {
	return min(float64(cmp.Or(s.measured.Load(), assumedRate)), float64(s.limiter.Limit()))
}

// NewSender returns a sender of at most bandwidth bytes a second (0 for no cap) that gives up on
// a file once it has made no progress for stall.
func NewSender(bandwidth int64, stall time.Duration) *Sender {
	if bandwidth == 0 {
		return &Sender{limiter: rate.NewLimiter(rate.Inf, 0), chunk: maxChunk, stall: stall}
	}
	// Small chunks keep a slow transfer visibly moving.
	chunk := int(min(max(bandwidth/16/zeroBlock, 1)*zeroBlock, maxChunk))
	return &Sender{limiter: rate.NewLimiter(rate.Limit(bandwidth), chunk), chunk: chunk, stall: stall}
}

// localError is a failure to read the file being sent.
type localError struct{ error }

// Send copies the file at path, which must not change, and returns once the peer has accepted it.
// It resumes after a cut. It returns the bytes put on the network; a *RefusedError blames the peer.
func (s *Sender) Send(
	ctx context.Context, peer wire.Peer, name, path string, progress func(offset int64),
) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	began := time.Now()
	u := &upload{Sender: s, peer: peer, file: file, progress: progress, advanced: began,
		hello: hello{Ticket: peer.Ticket, Name: name, Size: info.Size(), Allocated: space.Used(path)}}
	for delay := (backoff.Delay{Min: 20 * time.Millisecond, Max: time.Second}); ; {
		err := u.attempt(ctx)
		_, refused := errors.AsType[*RefusedError](err)
		_, local := errors.AsType[localError](err)
		switch {
		case err == nil && u.sent >= largeFile:
			s.measured.Store(int64(float64(u.sent) / time.Since(began).Seconds()))
			return u.sent, nil
		case err == nil, refused, local:
			return u.sent, err
		case ctx.Err() == nil && time.Since(u.advanced) >= s.stall:
			return u.sent, &RefusedError{
				fmt.Sprintf("the transfer to %s made no progress for %s: %v", peer.Address, s.stall, err),
			}
		case delay.Wait(ctx) != nil:
			return u.sent, ctx.Err()
		}
	}
}

// upload is one file on its way, over as many connections as it takes.
type upload struct {
	*Sender
	peer     wire.Peer
	hello    hello
	file     *os.File
	progress func(int64)

	sent int64
	// confirmed is the furthest offset that the peer has reported, and advanced when it last got on.
	confirmed int64
	advanced  time.Time
}

func (u *upload) attempt(parent context.Context) (err error) {
	l := u.spare.take(u.peer)
	if l == nil {
		l, err = dial(parent, u.peer, u.stall)
		if err != nil {
			return err
		}
	}
	ctx, hangUp := context.WithCancel(parent)
	defer hangUp()
	keep := context.AfterFunc(ctx, l.close)
	err = u.sendOn(ctx, l, hangUp)
	u.sent, l.socket.written = u.sent+l.socket.written, 0
	if err == nil && keep() {
		u.spare.put(u.peer, l)
	}
	return err
}

func (u *upload) sendOn(ctx context.Context, l *connection, hangUp func()) error {
	_ = l.conn.SetReadDeadline(u.advanced.Add(u.stall))
	if err := l.greet(u.hello); err != nil {
		return err
	}
	first, err := u.nextStatus(l.conn, l.statuses)
	if err != nil || first.Done {
		return err
	}
	written := make(chan error, 1)
	go func() {
		chunks := chunkWriter{upload: u, conn: l.conn, socket: l.socket.buffer}
		err := chunks.writeFrom(ctx, first.Offset)
		if _, local := errors.AsType[localError](err); local {
			hangUp()
		}
		written <- err
	}()
	for latest := first; err == nil && !latest.Done; {
		latest, err = u.nextStatus(l.conn, l.statuses)
	}
	if err != nil {
		hangUp()
	}
	if local, ok := errors.AsType[localError](<-written); ok {
		return local
	}
	return err
}

// nextStatus waits for the peer's word, for as long as the transfer has not stalled.
func (u *upload) nextStatus(conn net.Conn, statuses *bufio.Reader) (status, error) {
	_ = conn.SetReadDeadline(u.advanced.Add(u.stall))
	s, err := readLine[status](statuses)
	if err != nil {
		return s, err
	}
	if s.Refusal != "" {
		return s, &RefusedError{s.Refusal}
	}
	if s.Working || s.Offset > u.confirmed {
		u.confirmed, u.advanced = s.Offset, time.Now()
	}
	return s, nil
}
