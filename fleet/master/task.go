package master

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/db/fleetdb"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/fleet/store"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/wakeup"
)

const retryPause = 500 * time.Millisecond

// task follows one job on one minion until it has a final status. Its order is sent again on each new
// connection, and the minion's journal makes that harmless.
type task struct {
	dispatcher *dispatcher
	job        *fleetdb.Job
	changed    wakeup.Signal
	streamed   atomic.Int64

	mu         sync.Mutex
	assignment store.Assignment

	// Only the goroutine that runs follow uses these fields, so they need no lock.
	deliveredTo     *link
	deliveredCancel bool
	disconnectedAt  time.Time
}

func (t *task) current() store.Assignment {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.assignment
}

func (t *task) update(a store.Assignment) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.Revision > t.assignment.Revision {
		t.assignment = a
		t.changed.Send()
	}
}

func (t *task) follow(ctx context.Context) {
	for a := t.current(); !a.Status.Final(); a = t.current() {
		l, linkChanged := t.dispatcher.linkTo(a.Minion)
		var retry <-chan time.Time
		if pause := t.advance(ctx, a, l); pause > 0 {
			retry = time.After(pause)
		}
		select {
		case <-t.changed:
		case <-linkChanged:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// advance takes the next step. It returns how long to wait before it is called again, or 0 to wait until the
// target or the connection changes.
func (t *task) advance(ctx context.Context, a store.Assignment, l *link) time.Duration {
	var err error
	switch {
	case a.Status == execution.TargetQueued:
		// The ping comes before the claim, so that a job for a hung host ends as undelivered rather than as
		// unknown.
		if l == nil || !l.ping() {
			return 0
		}
		a, err = t.dispatcher.store.Claim(ctx, t.job, a, l.holder)
		t.update(a)
	case l == nil || l.holder != a.Holder:
		return t.awaitReconnect(ctx, a)
	case t.deliveredTo != l || t.deliveredCancel != a.Cancelling:
		t.disconnectedAt = time.Time{}
		delivered := make(chan error)
		t.dispatcher.startWorker(func() { delivered <- t.deliver(ctx, a, l) })
		err = <-delivered
		if err == nil {
			t.deliveredTo, t.deliveredCancel = l, a.Cancelling
		}
	}
	if err != nil {
		t.dispatcher.log.Debug("cannot deliver a job yet", "job", t.job.UUID, "minion", a.Minion, "error", err)
		return retryPause
	}
	return 0
}

func (t *task) awaitReconnect(ctx context.Context, a store.Assignment) time.Duration {
	if t.job.Function == protocol.SystemReboot && !a.Cancelling {
		return 0 // A rebooting minion is expected to be away, until the job's timeout.
	}
	if t.disconnectedAt.IsZero() {
		t.disconnectedAt = time.Now()
	}
	lostAfter := t.dispatcher.cfg.Master.LostAfter.Duration
	if left := lostAfter - time.Since(t.disconnectedAt); left > 0 {
		return left
	}
	reason := fmt.Sprintf("it was sent the job, and has been away for %s", lostAfter)
	if t.dispatcher.store.MarkUnknown(ctx, a, reason) != nil {
		return retryPause
	}
	return 0
}

func (t *task) deliver(ctx context.Context, a store.Assignment, l *link) error {
	d := t.dispatcher
	order := protocol.Order{
		Job: protocol.Job{ID: t.job.UUID, Local: d.isLocal}, Minion: a.Minion, Cancel: a.Cancelling,
		Expires: time.UnixMilli(a.StartBy + d.clockOffset.Load()), Timeout: t.job.Timeout,
		Function: t.job.Function, Args: t.job.Args, Script: t.job.ScriptDigest,
	}
	minion := d.currentRoster().Find(a.Minion)
	if minion != nil && protocol.Functions[order.Function].ReadsPillar {
		order.Pillar = minion.Pillar
	}
	delivery, err := protocol.Sign(d.identity.Key, order)
	if err == nil {
		_, err = protocol.Call(ctx, l.session, delivery)
	}
	return err
}
