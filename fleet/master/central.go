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

// centralStore returns the store in the cloud's database. It fails at once while that database is down, so
// that no worker is tied up waiting for it while local jobs need one.
func (m *master) centralStore() (*store.Store, error) {
	d := m.central.Load()
	if d != nil && !d.failing.Load() {
		return d.store, nil
	}
	return nil, errNoDatabase
}

// runCentral does all the work that needs the cloud's database, from when that first answers until ctx ends.
func (m *master) runCentral(ctx context.Context, backends Backends) error {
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
	monitor.Of(ctx).AddCheck("database", database.Ping)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return d.run(ctx) })
	group.Go(func() error { return m.listenToBroker(ctx, backends, central) })
	group.Go(func() error { return m.reportPresence(ctx, central) })
	group.Go(func() error {
		return m.every(ctx, store.MasterLease/4, "show that the master is up", func() error {
			return m.renewLease(ctx, central)
		})
	})
	group.Go(func() error {
		return m.every(ctx, store.PollInterval, "record the socket's jobs", func() error {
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

func (m *master) renewLease(ctx context.Context, central *store.Store) error {
	return central.RenewLease(ctx, m.cfg.Fleet.Cluster, m.identity.Fingerprint, store.MasterLease)
}

func (m *master) takeCluster(ctx context.Context, central *store.Store) error {
	for {
		err := m.renewLease(ctx, central)
		if err == nil {
			err = central.Disconnect(ctx, m.cfg.Fleet.Cluster)
		}
		if !fault.Is(err, fault.Unavailable) || backoff.Sleep(ctx, store.PollInterval) != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

func (m *master) leaveCluster(central *store.Store) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	// A lease of 0 releases the cluster at once. If this fails, the old lease runs out by itself.
	_ = central.RenewLease(ctx, m.cfg.Fleet.Cluster, m.identity.Fingerprint, 0)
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
	rpc.Handle(node, wire.PingMinion, m.pingMinion)
	if err := node.Serve(ctx, wire.MasterQueue(m.cfg.Fleet.Cluster)); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	<-ctx.Done()
	return nil
}

// maintain purges old jobs. It also reloads the roster, because zones and aggregates change without raising
// the roster's revision.
func (m *master) maintain(ctx context.Context, central *store.Store) error {
	keep := m.cfg.Master.KeepJobs.Duration
	err := cmp.Or(m.reloadRoster(ctx, central, forceReload), central.Purge(ctx, keep), m.recordLocal(ctx, central))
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
		case <-m.presenceChanged:
		case <-ctx.Done():
			return nil
		}
		m.mu.Lock()
		changes := slices.Collect(maps.Values(m.unreported))
		m.unreported = map[string]store.Presence{}
		m.mu.Unlock()
		for batch := range slices.Chunk(changes, presenceBatch) {
			for central.SetPresence(ctx, batch) != nil { // The dispatcher already logs a database outage.
				if backoff.Sleep(ctx, store.PollInterval) != nil {
					return nil
				}
			}
		}
	}
}
