package fleet

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"os/user"
	"strconv"
	"time"

	"github.com/gorilla/mux"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud"
)

type accountKey struct{}

// ServeSocket serves the routes of jobs on a master's socket until ctx ends. It asks for no token:
// whoever can open the socket can also read the master's key.
func ServeSocket(ctx context.Context, socket net.Listener, open func() (*store.Store, error), log *slog.Logger) error {
	guard := &rest.Server{Log: log, Identify: func(ctx context.Context, _ string) (cloud.Caller, error) {
		account, _ := ctx.Value(accountKey{}).(string)
		return cloud.Caller{UserName: "local:" + account, Roles: []string{cloud.RoleFleet, cloud.RoleAdmin}}, nil
	}}
	router := mux.NewRouter().SkipClean(true)
	guard.Mount(router, rest.API{Prefix: prefix, Routes: jobRoutes(open).all})
	server := &http.Server{
		Handler: router, ReadHeaderTimeout: 30 * time.Second,
		ConnContext: func(_ context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, accountKey{}, peerAccount(conn))
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(socket); ctx.Err() == nil {
		return err
	}
	return nil
}

// peerAccount returns the Unix user at the other end of the socket, as the kernel reports it.
func peerAccount(conn net.Conn) string {
	account := "unknown"
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return account
	}
	if raw, err := unixConn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				account = strconv.Itoa(int(peer.Uid))
			}
		})
	}
	if known, err := user.LookupId(account); err == nil {
		return known.Username
	}
	return account
}
