package teams

import (
	"net"
	"net/netip"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Outside is the path of the network namespace that is on the external network, or "" for the test's own.
type Outside string

// within makes a socket in the namespace, where it stays.
func within[T any](o Outside, open func() (T, error)) (socket T, err error) {
	if o == "" {
		return open()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // A thread that cannot return ends with this goroutine.
		var own *os.File
		if own, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return
		}
		defer func() { _ = own.Close() }()
		var other *os.File
		if other, err = os.Open(string(o)); err != nil {
			return
		}
		defer func() { _ = other.Close() }()
		if err = unix.Setns(int(other.Fd()), unix.CLONE_NEWNET); err == nil {
			socket, err = open()
		}
		if unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return socket, err
}

// Dial opens a TCP connection that sends nothing of its own accord.
func (o Outside) Dial(address netip.Addr, port uint16, timeout time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: timeout, KeepAlive: -1}
	return within(o, func() (net.Conn, error) { return dialer.Dial("tcp", netip.AddrPortFrom(address, port).String()) })
}

// Listen takes connections on a free port.
func (o Outside) Listen(address netip.Addr) (*net.TCPListener, error) {
	return within(o, func() (*net.TCPListener, error) {
		return net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
	})
}
