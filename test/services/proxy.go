package services

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy forwards TCP connections to one loopback address, and can corrupt or cut them.
type Proxy struct {
	// Address is where clients connect.
	Address string
	// Alter, when set, may change the bytes that clients send, or cut the connection by returning false.
	Alter atomic.Pointer[func(data []byte) bool]

	mu    sync.Mutex
	conns []net.Conn
}

// StartProxy forwards to target until the test ends.
func StartProxy(t testing.TB, target string) *Proxy { return StartProxyAt(t, "127.0.0.1:0", target) }

// StartProxyAt is StartProxy for a test that has a network of its own.
func StartProxyAt(t testing.TB, listen, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", listen)
	require.NoError(t, err)
	p := &Proxy{Address: listener.Addr().String()}
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.forward(client, target)
		}
	}()
	return p
}

func (p *Proxy) forward(client net.Conn, target string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	p.mu.Lock()
	p.conns = append(p.conns, client, server)
	p.mu.Unlock()
	go func() {
		_, _ = io.Copy(client, server)
		_ = client.Close()
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := client.Read(buffer)
		alter := p.Alter.Load()
		if err != nil || alter != nil && !(*alter)(buffer[:n]) {
			return
		}
		if _, err := server.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// Cut closes every open connection. New ones are still accepted.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
}
