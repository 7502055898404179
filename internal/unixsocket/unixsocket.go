// Package unixsocket listens and dials at paths of any length. The kernel limits a socket's path to 107
// bytes, so the socket is reached through a file descriptor of its directory.
package unixsocket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/ferry/ferry/internal/durable"
)

func withShortPath[T any](path string, use func(short string) (T, error)) (result T, err error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return result, err
	}
	defer func() { _ = dir.Close() }()
	result, err = use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = fmt.Errorf("%s: %w", path, failed.Err)
	}
	return result, err
}

// Listen replaces whatever is at path with a socket that only this account can use.
func Listen(path string) (*net.UnixListener, error) {
	if err := durable.Remove(path); err != nil {
		return nil, err
	}
	listener, err := withShortPath(path, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: short})
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // By then the descriptor in the short path may name another file.
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return withShortPath(path, func(short string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", short)
	})
}
