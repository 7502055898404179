package transfer

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/wire"
)

// Probe reports whether a peer's machine answers before ctx ends. It tries again and again, so that a link which
// works only now and then is noticed. It sends no ticket, and changes nothing on the peer.
func Probe(ctx context.Context, peer wire.Peer, pause time.Duration) bool {
	ctx, cancel := context.WithCancel(ctx)
	var attempts sync.WaitGroup
	defer attempts.Wait()
	defer cancel()
	var answered atomic.Bool
	for ok := true; ok; ok = backoff.Sleep(ctx, pause) == nil {
		attempts.Go(func() {
			if answers(ctx, peer) {
				answered.Store(true)
				cancel()
			}
		})
	}
	return answered.Load()
}

// answers counts a refused connection too, since that comes from the kernel of a host whose agent alone has
// stopped. On a loopback address it would come from this machine's own, so only the peer's key counts there.
func answers(ctx context.Context, peer wire.Peer) bool {
	c, err := dial(ctx, peer, wire.MaxProbeTime)
	if err != nil {
		failure, _ := errors.AsType[*net.OpError](err)
		return errors.Is(err, syscall.ECONNREFUSED) && failure != nil && isRemote(failure.Addr)
	}
	defer c.close()
	return isRemote(c.socket.RemoteAddr()) || c.conn.HandshakeContext(ctx) == nil
}

func isRemote(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && !tcp.IP.IsLoopback()
}
