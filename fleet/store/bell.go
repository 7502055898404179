package store

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	// LookInterval is how often the database is read unprompted, which is what a lost message costs.
	LookInterval = time.Second
	// ringPause lets a stream of commits be told, and so be read, in fewer and larger pieces.
	ringPause   = 10 * time.Millisecond
	ringTimeout = 2 * time.Second
	waiterLease = time.Minute
)

// notifier tells whoever waits, in this process or another, that the store has changed.
type notifier struct {
	db   *db.DB
	node atomic.Pointer[rpc.Node]

	mu   sync.Mutex
	next chan struct{}
	// untold is nil unless there is news, and then holds the clusters whose masters must hear it.
	untold  map[string]bool
	ringing bool
	leased  time.Time
}

// Attach has the store tell other roles of its changes, and hear of theirs.
func (s *Store) Attach(node *rpc.Node) *Store {
	rpc.HandleAction(node, wire.FleetChanged, func(context.Context, wire.None) error {
		s.bell.wake()
		return nil
	})
	s.bell.node.Store(node)
	return s
}

// Changed is closed at the next change that this process hears of.
func (s *Store) Changed() <-chan struct{} {
	s.bell.mu.Lock()
	defer s.bell.mu.Unlock()
	return s.bell.next
}

func (b *notifier) wake() {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.next)
	b.next = make(chan struct{})
}

// ring never waits for the broker.
func (b *notifier) ring(clusters map[string]bool) {
	b.wake()
	node := b.node.Load()
	if node == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.untold == nil {
		b.untold = map[string]bool{}
	}
	maps.Copy(b.untold, clusters)
	if !b.ringing {
		b.ringing = true
		go func() {
			for clusters := b.takeUpdates(); clusters != nil; clusters = b.takeUpdates() {
				b.tell(node, clusters)
				time.Sleep(ringPause)
			}
		}()
	}
}

func (b *notifier) takeUpdates() (clusters map[string]bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	clusters, b.untold = b.untold, nil
	b.ringing = clusters != nil
	return clusters
}

// tell ignores errors, since those who are not told look for themselves.
func (b *notifier) tell(node *rpc.Node, clusters map[string]bool) {
	ctx, cancel := context.WithTimeout(context.Background(), ringTimeout)
	defer cancel()
	for cluster := range clusters {
		_ = rpc.Cast(ctx, node, wire.MasterQueue(cluster), wire.FleetChanged, wire.None{})
	}
	query := b.db.Read(ctx)
	waiters, _ := db.All[fleetdb.Waiter](query.Where("queue <> ? AND alive_until > "+db.Clock(query), node.Address()))
	for _, waiter := range waiters {
		_ = rpc.Cast(ctx, node, waiter.Queue, wire.FleetChanged, wire.None{})
	}
}

// listen asks other roles to ring here for a while.
func (b *notifier) listen(ctx context.Context) error {
	node := b.node.Load()
	b.mu.Lock()
	fresh := time.Since(b.leased) < waiterLease/2
	b.mu.Unlock()
	if node == nil || fresh {
		return nil
	}
	err := b.db.Tx(ctx, func(tx *gorm.DB) error {
		now, err := readCounters(tx)
		if err != nil {
			return err
		}
		waiter := fleetdb.Waiter{Queue: node.Address(), AliveUntil: now.Now + waiterLease.Milliseconds()}
		return tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&waiter).Error
	})
	if err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.leased = time.Now()
	}
	return err
}

// await calls look after each change, until it finds something or patience runs out.
func (s *Store) await(ctx context.Context, patience time.Duration, look func() (found bool, err error)) error {
	if patience > 0 {
		if err := s.bell.listen(ctx); err != nil {
			return err
		}
	}
	tick := time.NewTicker(LookInterval)
	defer tick.Stop()
	for end := time.After(patience); ; {
		changed := s.Changed()
		if found, err := look(); found || err != nil || patience == 0 {
			return err
		}
		select {
		case <-changed:
		case <-tick.C:
			// Deadlines must pass even while no master is there to see to it.
			if err := s.EndOverdue(ctx); err != nil {
				return err
			}
		case <-end:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// reloadMasters returns once the masters of these clusters have read the keys again. One that does
// not answer reads them within LookInterval.
func (s *Store) reloadMasters(ctx context.Context, clusters map[string]bool) {
	node := s.bell.node.Load()
	if node == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ringTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for cluster := range clusters {
		calls.Go(func() { _, _ = rpc.Call(ctx, node, wire.MasterQueue(cluster), wire.ReloadRoster, wire.None{}) })
	}
	calls.Wait()
}
