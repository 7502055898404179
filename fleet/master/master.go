// Package master holds one cluster's minions' connections, and carries jobs to them and results back.
// It starts and serves its socket without the database or the broker. Not for import by other programs.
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

// startPatience is how long a master that has just started lets a new key wait for the database.
const startPatience = 3 * time.Second

// Backends are what a master reaches for once it is running. The first two wait for a service that is down.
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
	// alive ends with the master, and running is what it then waits for.
	alive   context.Context
	running sync.WaitGroup

	// central has the cloud's jobs, and is nil until the database has first answered.
	central atomic.Pointer[dispatcher]
	// starting ends once central is set, or has been waited for long enough.
	starting context.Context
	started  context.CancelFunc
	// local has the jobs of the socket, and is nil until there has been one.
	local   atomic.Pointer[dispatcher]
	opening sync.Mutex
	localDB *db.DB

	reloading sync.Mutex
	saved     string // the digest of the roster on disk

	mu     sync.Mutex
	roster *store.Roster
	links  map[string]*link
	// watched has a channel for each minion that a job waits on, closed when its link changes.
	watched map[string]chan struct{}
	// unreported is who has come or gone since the database last heard.
	unreported map[string]store.Presence
	moved      wakeup.Signal
}

// Run is a master until ctx ends.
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
	monitor.Of(ctx).Note("database", errNoDatabase)
	monitor.Of(ctx).Started()
	log.Info("the master is ready", "cluster", cfg.Fleet.Cluster,
		"listen", listener.Addr(), "fingerprint", m.identity.Fingerprint)
	group.Go(func() error { return m.accept(ctx, listener) })
	group.Go(func() error { return backends.ServeSocket(ctx, socket, m.localStore) })
	group.Go(func() error { return m.joinCloud(ctx, backends) })
	if err := group.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func newMaster(alive context.Context, cfg config.Config, log *slog.Logger) *master {
	starting, started := context.WithTimeout(alive, startPatience)
	return &master{
		starting:   starting,
		started:    started,
		cfg:        cfg,
		log:        log,
		alive:      alive,
		workers:    make(chan struct{}, cfg.Master.Workers),
		roster:     &store.Roster{Revision: -1},
		links:      map[string]*link{},
		watched:    map[string]chan struct{}{},
		unreported: map[string]store.Presence{},
		moved:      wakeup.New(),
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

// work starts fn once a worker is free. It gets a goroutine of its own, so that the stack which it
// grows is not kept by one that waits for a minion.
func (m *master) work(fn func()) {
	m.workers <- struct{}{}
	m.running.Go(func() {
		defer func() { <-m.workers }()
		fn()
	})
}
