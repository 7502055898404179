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

// session is one connection to libvirtd. It carries one call at a time, so that a call can be given up by itself.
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

// interrupt makes the call under way return, and every later one fail. libvirtd may still carry that call out.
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
	if s.socket.asked.Load() {
		_ = s.socket.SetDeadline(time.Time{})
		_, _ = s.socket.Conn.Read(make([]byte, 1))
	}
}

// close says no goodbye on a local socket, since a hung libvirtd would not answer it.
func (s *session) close() {
	if s.socket == nil {
		_ = s.Disconnect()
		return
	}
	s.interrupt()
	_ = s.socket.Close()
}

// socket can look closed to go-libvirt, whose calls take no context, while it stays open to hear the last answer.
type socket struct {
	net.Conn
	// asked is whether a request has gone out since anything last came in.
	asked atomic.Bool
}

// Read reports every failure as the end of the stream, since go-libvirt reads again after a timeout.
func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != nil {
		return n, io.EOF
	}
	s.asked.Store(false)
	return n, nil
}

// Write does not count a request that it could not send whole, since libvirtd does nothing with a part of one.
func (s *socket) Write(p []byte) (int, error) {
	s.asked.Store(true)
	n, err := s.Conn.Write(p)
	if err != nil {
		s.asked.Store(false)
	}
	return n, err
}
