package master

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	maintenanceInterval = time.Minute
	// presenceBatch keeps the transactions short when a whole cluster reconnects.
	presenceBatch = 500
)

var errNoDatabase = fault.New(fault.Unavailable, "the master cannot reach the database")

// cloud returns the cloud's store, or fails at once while that does not answer, so that no worker
// is kept from the jobs of the socket.
func (m *master) cloud() (*store.Store, error) {
	if d := m.central.Load(); d != nil && !d.failing.Load() {
		return d.store, nil
	}
	return nil, errNoDatabase
}

// joinCloud does all that needs the database, from when it first answers until ctx ends.
func (m *master) joinCloud(ctx context.Context, backends Backends) error {
	database, err := backends.Database(ctx)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	central := store.New(database, m.cfg)
	if err := m.takeCluster(ctx, central); err != nil {
		return err
	}
	defer m.leaveCluster(central)
	d := newDispatcher(m, central, false)
	m.central.Store(d)
	m.started()
	monitor.Of(ctx).Need("database", database.Ping)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return d.run(ctx) })
	group.Go(func() error { return m.listenToBroker(ctx, backends, central) })
	group.Go(func() error { return m.reportPresence(ctx, central) })
	group.Go(func() error {
		return m.every(ctx, store.MasterLease/4, "show that the master is up", func() error { return m.hold(ctx, central) })
	})
	group.Go(func() error {
		return m.every(ctx, store.LookInterval, "record the socket's jobs", func() error {
			return m.recordLocal(ctx, central)
		})
	})
	group.Go(func() error {
		return m.every(ctx, min(maintenanceInterval, m.cfg.Master.KeepJobs.Duration), "do its maintenance", func() error {
			return m.maintain(ctx, central)
		})
	})
	return group.Wait()
}

func (m *master) hold(ctx context.Context, central *store.Store) error {
	return central.Hold(ctx, m.cfg.Fleet.Cluster, m.identity.Fingerprint, store.MasterLease)
}

func (m *master) takeCluster(ctx context.Context, central *store.Store) error {
	for {
		err := m.hold(ctx, central)
		if err == nil {
			err = central.Disconnect(ctx, m.cfg.Fleet.Cluster)
		}
		if !fault.Is(err, fault.Unavailable) || backoff.Sleep(ctx, store.LookInterval) != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

func (m *master) leaveCluster(central *store.Store) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = central.Hold(ctx, m.cfg.Fleet.Cluster, m.identity.Fingerprint, 0) // or else the lease runs out
}

// every repeats fn until ctx ends, and logs when it starts to fail.
func (m *master) every(ctx context.Context, interval time.Duration, what string, fn func() error) error {
	for failing := false; backoff.Sleep(ctx, interval) == nil; {
		err := fn()
		if err != nil && !failing && ctx.Err() == nil {
			m.log.Warn("the master cannot "+what, "error", err)
		}
		failing = err != nil
	}
	return nil
}

func (m *master) listenToBroker(ctx context.Context, backends Backends, central *store.Store) error {
	node, err := backends.Node(ctx)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	defer node.Close()
	central.Attach(node)
	rpc.HandleAction(node, wire.ReloadRoster, func(ctx context.Context, _ wire.None) error {
		return m.refreshRoster(ctx, central)
	})
	if err := node.Serve(ctx, wire.MasterQueue(m.cfg.Fleet.Cluster)); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	<-ctx.Done()
	return nil
}

// maintain expires old jobs, and reads the roster for what changes without notice: zones and aggregates.
func (m *master) maintain(ctx context.Context, central *store.Store) error {
	keep := m.cfg.Master.KeepJobs.Duration
	err := cmp.Or(m.reloadRoster(ctx, central, always), central.Purge(ctx, keep), m.recordLocal(ctx, central))
	if err != nil {
		return err
	}
	if local := m.local.Load(); local != nil {
		return local.store.Purge(ctx, keep)
	}
	return nil
}

func (m *master) reportPresence(ctx context.Context, central *store.Store) error {
	for {
		select {
		case <-m.moved:
		case <-ctx.Done():
			return nil
		}
		m.mu.Lock()
		changes := slices.Collect(maps.Values(m.unreported))
		m.unreported = map[string]store.Presence{}
		m.mu.Unlock()
		for batch := range slices.Chunk(changes, presenceBatch) {
			for central.SetPresence(ctx, batch) != nil { // the dispatcher logs an outage
				if backoff.Sleep(ctx, store.LookInterval) != nil {
					return nil
				}
			}
		}
	}
}
