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

// task sees one target through. Its order is sent again on each new connection, and the minion's
// journal makes that harmless.
type task struct {
	dispatcher *dispatcher
	job        *fleetdb.Job
	changed    wakeup.Signal
	streamed   atomic.Int64

	mu         sync.Mutex
	assignment store.Assignment

	// Only pursue uses these.
	told       *link
	toldCancel bool
	awaySince  time.Time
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
		l, relinked := t.dispatcher.linkTo(a.Minion)
		var again <-chan time.Time
		if pause := t.advance(ctx, a, l); pause > 0 {
			again = time.After(pause)
		}
		select {
		case <-t.changed:
		case <-relinked:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// advance takes the next step, and returns how soon to look again if nothing changes; 0 is never.
func (t *task) advance(ctx context.Context, a store.Assignment, l *link) time.Duration {
	var err error
	switch {
	case a.Status == execution.TargetQueued:
		// Asking first lets a frozen host end as undelivered, where it would otherwise be unknown.
		if l == nil || !l.answers() {
			return 0
		}
		a, err = t.dispatcher.store.Claim(ctx, t.job, a, l.holder)
		t.update(a)
	case l == nil || l.holder != a.Holder:
		return t.awaitReturn(ctx, a)
	case t.told != l || t.toldCancel != a.Cancelling:
		t.awaySince = time.Time{}
		delivered := make(chan error)
		t.dispatcher.work(func() { delivered <- t.deliver(ctx, a, l) })
		err = <-delivered
		if err == nil {
			t.told, t.toldCancel = l, a.Cancelling
		}
	}
	if err != nil {
		t.dispatcher.log.Debug("cannot deliver a job yet", "job", t.job.UUID, "minion", a.Minion, "error", err)
		return retryPause
	}
	return 0
}

func (t *task) awaitReturn(ctx context.Context, a store.Assignment) time.Duration {
	if t.job.Function == protocol.SystemReboot && !a.Cancelling {
		return 0 // it is meant to be away, for as long as its timeout
	}
	if t.awaySince.IsZero() {
		t.awaySince = time.Now()
	}
	lostAfter := t.dispatcher.cfg.Master.LostAfter.Duration
	if left := lostAfter - time.Since(t.awaySince); left > 0 {
		return left
	}
	if t.dispatcher.store.GiveUp(ctx, a, fmt.Sprintf("it was sent the job, and has been away for %s", lostAfter)) != nil {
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
