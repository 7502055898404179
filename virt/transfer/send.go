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
	limiter      *rate.Limiter
	chunk        int
	stallTimeout time.Duration
	// measured is the rate, in bytes a second, at which the last large file was sent.
	measured atomic.Int64
	idle     idleConnections
}

const (
	assumedRate = 125_000_000 // 1 Gbit/s
	largeFile   = 16 << 20
)

// Rate returns the expected bytes a second: the last measured rate, or else 1 Gbit/s, and never more than the
// cap.
func (s *Sender) Rate() float64 {
	return min(float64(cmp.Or(s.measured.Load(), assumedRate)), float64(s.limiter.Limit()))
}

// NewSender returns a sender of at most bandwidth bytes a second (0 for no cap). It gives up on a file that
// has made no progress for stallTimeout.
func NewSender(bandwidth int64, stallTimeout time.Duration) *Sender {
	if bandwidth == 0 {
		return &Sender{limiter: rate.NewLimiter(rate.Inf, 0), chunk: maxChunk, stallTimeout: stallTimeout}
	}
	// Small chunks keep a slow transfer visibly moving.
	chunk := int(min(max(bandwidth/16/zeroBlock, 1)*zeroBlock, maxChunk))
	return &Sender{limiter: rate.NewLimiter(rate.Limit(bandwidth), chunk), chunk: chunk, stallTimeout: stallTimeout}
}

// localError is a failure to read the file being sent.
type localError struct{ error }

// Send copies the file at path, which must not change, and returns once the peer has accepted it. It resumes
// after a lost connection. It returns the bytes put on the network. A *RefusedError means that the peer is at
// fault.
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
	u := &upload{Sender: s, peer: peer, file: file, progress: progress, lastProgress: began,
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
		case ctx.Err() == nil && time.Since(u.lastProgress) >= s.stallTimeout:
			return u.sent, &RefusedError{
				fmt.Sprintf("the transfer to %s made no progress for %s: %v", peer.Address, s.stallTimeout, err),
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
	// confirmed is the furthest offset that the peer has reported. lastProgress is when the peer last reported
	// a further offset, or that it is still finishing the file.
	confirmed    int64
	lastProgress time.Time
}

func (u *upload) attempt(parent context.Context) (err error) {
	c := u.idle.take(u.peer)
	if c == nil {
		c, err = dial(parent, u.peer, u.stallTimeout)
		if err != nil {
			return err
		}
	}
	ctx, disconnect := context.WithCancel(parent)
	defer disconnect()
	cancelClose := context.AfterFunc(ctx, c.close)
	err = u.sendOn(ctx, c, disconnect)
	u.sent, c.socket.written = u.sent+c.socket.written, 0
	if err == nil && cancelClose() {
		u.idle.put(u.peer, c)
	}
	return err
}

func (u *upload) sendOn(ctx context.Context, c *connection, disconnect func()) error {
	_ = c.conn.SetReadDeadline(u.lastProgress.Add(u.stallTimeout))
	if err := c.sendHello(u.hello); err != nil {
		return err
	}
	first, err := u.nextStatus(c.conn, c.statuses)
	if err != nil || first.Done {
		return err
	}
	written := make(chan error, 1)
	go func() {
		chunks := chunkWriter{upload: u, conn: c.conn, socket: c.socket.buffer}
		err := chunks.writeFrom(ctx, first.Offset)
		if _, local := errors.AsType[localError](err); local {
			disconnect()
		}
		written <- err
	}()
	for latest := first; err == nil && !latest.Done; {
		latest, err = u.nextStatus(c.conn, c.statuses)
	}
	if err != nil {
		disconnect()
	}
	if local, ok := errors.AsType[localError](<-written); ok {
		return local
	}
	return err
}

// nextStatus reads the peer's next status. It fails once the transfer has made no progress for stallTimeout.
func (u *upload) nextStatus(conn net.Conn, statuses *bufio.Reader) (status, error) {
	_ = conn.SetReadDeadline(u.lastProgress.Add(u.stallTimeout))
	s, err := readLine[status](statuses)
	if err != nil {
		return s, err
	}
	if s.Refusal != "" {
		return s, &RefusedError{s.Refusal}
	}
	if s.Working || s.Offset > u.confirmed {
		u.confirmed, u.lastProgress = s.Offset, time.Now()
	}
	return s, nil
}
