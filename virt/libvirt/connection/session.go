package connection

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/url"
	"sync/atomic"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
)

// session is one connection to libvirtd. It carries one call at a time, so that abandoning a call affects no
// other.
type session struct {
	*lv.Libvirt
	// socket is nil for a connection over the network, whose calls go-libvirt gives no means to interrupt.
	socket *socket
}

// dial opens a session, unless ctx ends first.
func dial(ctx context.Context, uri *url.URL) (*session, error) {
	uri = WithSocket(uri)
	if uri.Scheme != "qemu+unix" && (uri.Scheme != "qemu" || uri.Host != "") {
		conn, err := lv.ConnectToURI(uri)
		return &session{Libvirt: conn}, err
	}
	raw, err := (&net.Dialer{}).DialContext(ctx, "unix",
		cmp.Or(uri.Query().Get("socket"), "/var/run/libvirt/libvirt-sock"))
	if err != nil {
		return nil, err
	}
	s := &session{socket: &socket{Conn: raw}}
	s.Libvirt = lv.NewWithDialer(dialers.NewAlreadyConnected(s.socket))
	// go-libvirt has a data race if a connection ends just as it opens, so one that is nearly open may finish.
	stop := context.AfterFunc(ctx, func() { _ = raw.SetDeadline(time.Now().Add(time.Second)) })
	err = s.ConnectToURI(lv.RemoteURI(uri))
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// interrupt makes the call under way return, and every later one fail. libvirtd may still carry that call
// out.
func (s *session) interrupt() {
	if s.socket != nil {
		_ = s.socket.SetDeadline(time.Now())
	}
}

// drain waits until libvirtd has answered the call that was interrupted, or has exited.
func (s *session) drain() {
	if s.socket == nil {
		return
	}
	<-s.Disconnected()
	if s.socket.awaitingReply.Load() {
		_ = s.socket.SetDeadline(time.Time{})
		_, _ = s.socket.Conn.Read(make([]byte, 1))
	}
}

// close skips the RPC that closes the connection on a local socket, since a hung libvirtd would not answer
// it.
func (s *session) close() {
	if s.socket == nil {
		_ = s.Disconnect()
		return
	}
	s.interrupt()
	_ = s.socket.Close()
}

// socket lets a call be interrupted, although go-libvirt takes no context. It can look closed to go-libvirt
// while it stays open to receive the last answer.
type socket struct {
	net.Conn
	// awaitingReply is true if a request has been sent since anything was last received.
	awaitingReply atomic.Bool
}

// Read reports every failure as the end of the stream, since go-libvirt reads again after a timeout.
func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != nil {
		return n, io.EOF
	}
	s.awaitingReply.Store(false)
	return n, nil
}

// Write expects no reply to a request that it could not send whole, since libvirtd ignores a partial one.
func (s *socket) Write(p []byte) (int, error) {
	s.awaitingReply.Store(true)
	n, err := s.Conn.Write(p)
	if err != nil {
		s.awaitingReply.Store(false)
	}
	return n, err
}
