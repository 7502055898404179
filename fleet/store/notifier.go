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
	// PollInterval is how often the database is polled. A lost notification delays a change by at most this
	// long.
	PollInterval = time.Second
	// notifyPause is the pause between notifications. It lets a stream of commits be announced, and so be read,
	// in fewer and larger batches.
	notifyPause   = 10 * time.Millisecond
	notifyTimeout = 2 * time.Second
	waiterLease   = time.Minute
)

// notifier tells whoever waits, in this process or another, that the store has changed.
type notifier struct {
	db   *db.DB
	node atomic.Pointer[rpc.Node]

	mu   sync.Mutex
	next chan struct{}
	// pending is nil unless a change has yet to be announced. It then holds the clusters whose masters must be
	// notified.
	pending      map[string]bool
	sending      bool
	subscribedAt time.Time
}

// Attach makes the store notify other roles of its changes through the broker, and receive their
// notifications.
func (s *Store) Attach(node *rpc.Node) *Store {
	rpc.HandleAction(node, wire.FleetChanged, func(context.Context, wire.None) error {
		s.notifier.wake()
		return nil
	})
	s.notifier.node.Store(node)
	return s
}

// Changed returns a channel that is closed at the next change that this process learns of.
func (s *Store) Changed() <-chan struct{} {
	s.notifier.mu.Lock()
	defer s.notifier.mu.Unlock()
	return s.notifier.next
}

func (n *notifier) wake() {
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.next)
	n.next = make(chan struct{})
}

// notify wakes the waiters in this process at once, and notifies other processes in the background. It never
// waits for the broker.
func (n *notifier) notify(clusters map[string]bool) {
	n.wake()
	node := n.node.Load()
	if node == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pending == nil {
		n.pending = map[string]bool{}
	}
	maps.Copy(n.pending, clusters)
	if !n.sending {
		n.sending = true
		go func() {
			for clusters := n.takePending(); clusters != nil; clusters = n.takePending() {
				n.send(node, clusters)
				time.Sleep(notifyPause)
			}
		}()
	}
}

func (n *notifier) takePending() (clusters map[string]bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	clusters, n.pending = n.pending, nil
	n.sending = clusters != nil
	return clusters
}

// send notifies the clusters' masters and every subscriber. It ignores errors, because they all poll too.
func (n *notifier) send(node *rpc.Node, clusters map[string]bool) {
	ctx, cancel := context.WithTimeout(context.Background(), notifyTimeout)
	defer cancel()
	for cluster := range clusters {
		_ = rpc.Cast(ctx, node, wire.MasterQueue(cluster), wire.FleetChanged, wire.None{})
	}
	query := n.db.Read(ctx)
	waiters, _ := db.All[fleetdb.Waiter](query.Where("queue <> ? AND alive_until > "+db.Clock(query), node.Address()))
	for _, waiter := range waiters {
		_ = rpc.Cast(ctx, node, waiter.Queue, wire.FleetChanged, wire.None{})
	}
}

// subscribe asks other roles to notify this process of their changes, for the length of waiterLease.
func (n *notifier) subscribe(ctx context.Context) error {
	node := n.node.Load()
	n.mu.Lock()
	fresh := time.Since(n.subscribedAt) < waiterLease/2
	n.mu.Unlock()
	if node == nil || fresh {
		return nil
	}
	err := n.db.Tx(ctx, func(tx *gorm.DB) error {
		now, err := readCounters(tx)
		if err != nil {
			return err
		}
		waiter := fleetdb.Waiter{Queue: node.Address(), AliveUntil: now.Now + waiterLease.Milliseconds()}
		return tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&waiter).Error
	})
	if err == nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.subscribedAt = time.Now()
	}
	return err
}

// await calls check at once, after each change and at each PollInterval, until it finds something or the
// timeout passes.
func (s *Store) await(ctx context.Context, timeout time.Duration, check func() (found bool, err error)) error {
	if timeout > 0 {
		if err := s.notifier.subscribe(ctx); err != nil {
			return err
		}
	}
	tick := time.NewTicker(PollInterval)
	defer tick.Stop()
	end := time.After(timeout)
	for {
		changed := s.Changed()
		found, err := check()
		if found || err != nil || timeout == 0 {
			return err
		}
		select {
		case <-changed:
		case <-tick.C:
			// Overdue targets are ended here too, because there may be no master running to do it.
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
// not answer reads them within PollInterval.
func (s *Store) reloadMasters(ctx context.Context, clusters map[string]bool) {
	node := s.notifier.node.Load()
	if node == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, notifyTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for cluster := range clusters {
		calls.Go(func() { _, _ = rpc.Call(ctx, node, wire.MasterQueue(cluster), wire.ReloadRoster, wire.None{}) })
	}
	calls.Wait()
}
