// Package master holds the connections of one cluster's minions, and carries jobs to them and results back.
// It can start, and serve its Unix socket, without the database or the broker. Not for import by other
// programs.
package master

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/internal/unixsocket"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/rpc"
)

// startupWait is how long a master that has just started waits for the database before it refuses an unknown
// key.
const startupWait = 3 * time.Second

// Backends connect a running master to the rest of Ferry. Database and Node wait while their service is down.
type Backends struct {
	Database func(context.Context) (*db.DB, error)
	Node     func(context.Context) (*rpc.Node, error)
	// ServeSocket answers `ferry run --local` until ctx ends, from the store that local opens.
	ServeSocket func(ctx context.Context, socket net.Listener, local func() (*store.Store, error)) error
}

type master struct {
	cfg      config.Config
	log      *slog.Logger
	identity protocol.Identity
	workers  chan struct{}
	// alive ends when the master stops. The master then waits for the goroutines in running.
	alive   context.Context
	running sync.WaitGroup

	// central dispatches the cloud's jobs. It is nil until the database has first answered.
	central atomic.Pointer[dispatcher]
	// starting ends once central is set, or after startupWait.
	starting context.Context
	started  context.CancelFunc
	// local dispatches the jobs that came through the Unix socket. It is nil until there has been one.
	local   atomic.Pointer[dispatcher]
	opening sync.Mutex
	localDB *db.DB

	reloading sync.Mutex
	// savedDigest is the digest of the roster on disk.
	savedDigest string

	mu     sync.Mutex
	roster *store.Roster
	links  map[string]*link
	// watched has a channel for each minion that a task waits on. It is closed when that minion's link changes.
	watched map[string]chan struct{}
	// unreported has the connects and disconnects that are not in the database yet.
	unreported      map[string]store.Presence
	presenceChanged wakeup.Signal
}

// Run runs a master until ctx ends.
func Run(ctx context.Context, cfg config.Config, backends Backends, log *slog.Logger) error {
	lock, err := protocol.LockState(cfg.Master.StatePath)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	ctx, stop := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	m := newMaster(ctx, cfg, log)
	defer m.close()
	defer stop()
	if err := m.restore(); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Master.Listen)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	socket, err := unixsocket.Listen(cfg.Master.Socket())
	if err != nil {
		return err
	}
	metrics.MinionsConnected.WithLabelValues(cfg.Fleet.Cluster).Set(0)
	monitor.Of(ctx).SetStatus("database", errNoDatabase)
	monitor.Of(ctx).Started()
	log.Info("the master is ready", "cluster", cfg.Fleet.Cluster,
		"listen", listener.Addr(), "fingerprint", m.identity.Fingerprint)
	group.Go(func() error { return m.accept(ctx, listener) })
	group.Go(func() error { return backends.ServeSocket(ctx, socket, m.localStore) })
	group.Go(func() error { return m.runCentral(ctx, backends) })
	if err := group.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func newMaster(alive context.Context, cfg config.Config, log *slog.Logger) *master {
	starting, started := context.WithTimeout(alive, startupWait)
	return &master{
		starting:        starting,
		started:         started,
		cfg:             cfg,
		log:             log,
		alive:           alive,
		workers:         make(chan struct{}, cfg.Master.Workers),
		roster:          &store.Roster{Revision: -1},
		links:           map[string]*link{},
		watched:         map[string]chan struct{}{},
		unreported:      map[string]store.Presence{},
		presenceChanged: wakeup.New(),
	}
}

func (m *master) restore() (err error) {
	m.identity, err = protocol.LoadIdentity(m.cfg.Master.StatePath)
	if err != nil {
		return err
	}
	if err := m.restoreRoster(); err != nil {
		return err
	}
	return m.restoreLocal()
}

func (m *master) close() {
	m.opening.Lock()
	defer m.opening.Unlock()
	m.running.Wait()
	if m.localDB != nil {
		_ = m.localDB.Close()
	}
}

// startWorker runs fn once a worker slot is free. fn gets a goroutine of its own, so that the long-lived
// goroutines which wait for minions do not keep the large stack that fn grows.
func (m *master) startWorker(fn func()) {
	m.workers <- struct{}{}
	m.running.Go(func() {
		defer func() { <-m.workers }()
		fn()
	})
}
