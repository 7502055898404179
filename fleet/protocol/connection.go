package protocol

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/hashicorp/yamux"
	"golang.org/x/sync/semaphore"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/selfsigned"
)

const (
	// version is negotiated in the TLS handshake. It rises only with a change that a peer could not ignore.
	version = "ferry-fleet/1"
	// Timeout is the timeout of a handshake, and of each request.
	Timeout = 30 * time.Second
	// backlog limits how many requests a peer can make the other side buffer.
	backlog = 8
)

// Identity is a master's or a minion's key.
type Identity struct {
	Key         ed25519.PrivateKey
	Fingerprint string
	certificate tls.Certificate
}

// LoadIdentity returns the key in a state directory. On first use it makes the directory and the key.
func LoadIdentity(dir string) (Identity, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Identity{}, err
	}
	path := filepath.Join(dir, "key.pem")
	certificate, err := selfsigned.Load(path)
	if err != nil {
		return Identity{}, err
	}
	key, isEd25519 := certificate.PrivateKey.(ed25519.PrivateKey)
	if !isEd25519 {
		return Identity{}, fmt.Errorf("%s is not an Ed25519 key", path)
	}
	return Identity{key, selfsigned.Fingerprint(certificate.Leaf), certificate}, nil
}

// LockState keeps a second process out of a state directory until the result is closed.
func LockState(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	held, err := lock.TryLock()
	if err == nil && !held {
		err = fmt.Errorf("another process is using %s", dir)
	}
	return lock, err
}

// TLS returns the configuration for either end. The handshake proves only that the peer holds its key. The
// caller must check whose key that is, with Peer, before it sends anything.
func (id Identity) TLS() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{version}, Certificates: []tls.Certificate{id.certificate},
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true, SessionTicketsDisabled: true,
	}
}

// Peer completes the handshake and returns the other end's key.
func Peer(conn *tls.Conn) (key ed25519.PublicKey, fingerprint string, err error) {
	if err := errors.Join(conn.SetDeadline(time.Now().Add(Timeout)), conn.Handshake()); err != nil {
		return nil, "", err
	}
	state := conn.ConnectionState()
	key, isEd25519 := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	if state.NegotiatedProtocol != version || !isEd25519 {
		return nil, "", errors.New("the other end does not speak " + version)
	}
	return key, selfsigned.Fingerprint(state.PeerCertificates[0]), nil
}

var quiet = log.New(io.Discard, "", 0)

// Multiplex divides a connection into streams, once the greeting is over. side is yamux.Server or
// yamux.Client.
func Multiplex(
	conn net.Conn, side func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error), keepalive time.Duration,
) (*yamux.Session, error) {
	if err := conn.SetDeadline(time.Time{}); err != nil {
		return nil, err
	}
	cfg := yamux.DefaultConfig()
	cfg.AcceptBacklog, cfg.KeepAliveInterval, cfg.StreamCloseTimeout = backlog, keepalive, Timeout
	cfg.LogOutput, cfg.Logger = nil, quiet
	return side(conn, cfg)
}

// Call sends a request on a stream of its own. After fault.Unavailable it may or may not have been carried
// out.
func Call[T Request | Delivery](ctx context.Context, session *yamux.Session, request T) (Reply, error) {
	reply, err := exchange(ctx, session, request)
	if err != nil {
		return reply, fault.Hide(fault.Unavailable, "the connection failed", err)
	}
	if reply.Error != nil {
		return reply, reply.Error
	}
	return reply, nil
}

func exchange[T any](ctx context.Context, session *yamux.Session, request T) (Reply, error) {
	stream, err := session.OpenStream()
	if err != nil {
		return Reply{}, err
	}
	defer func() { _ = stream.Close() }()
	_ = stream.SetDeadline(time.Now().Add(Timeout))
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	if err := Write(stream, request); err != nil {
		return Reply{}, err
	}
	return Read[Reply](stream, MaxFrame)
}

// Answer serves the one request of a stream.
func Answer[T Request | Delivery](stream net.Conn, handle func(T) (Reply, error)) {
	defer func() { _ = stream.Close() }()
	_ = stream.SetDeadline(time.Now().Add(Timeout))
	frame := bufio.NewReaderSize(stream, 16)
	release, err := acquireBudget(frame)
	if err != nil {
		return // The peer sends the request again if it gets no reply.
	}
	defer release()
	request, err := Read[T](frame, MaxFrame)
	var reply Reply
	if err == nil {
		reply, err = handle(request)
	}
	reply.Error = fault.From(err)
	_ = Write(stream, reply) // The peer sends the request again if it gets no reply.
}

// largeFrameBudget limits the total size of the large requests that a process handles at one time, so that
// the output of many minions cannot all be in memory at once.
var largeFrameBudget = semaphore.NewWeighted(MaxFrame)

// acquireBudget waits until a large frame fits in largeFrameBudget. The frame stays unread meanwhile, which
// makes its sender wait too.
func acquireBudget(frame *bufio.Reader) (release func(), err error) {
	head, err := frame.Peek(4)
	if err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(head))
	if size <= largeFrame || size > MaxFrame {
		return func() {}, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout/2)
	defer cancel()
	return func() { largeFrameBudget.Release(size) }, largeFrameBudget.Acquire(ctx, size)
}
