package migrate

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry/ferry/compute/migrate/converge"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
)

const progressPoll = 200 * time.Millisecond

// transmission carries QEMU's streams to the destination, and sees to it that they end.
type transmission struct {
	*departure
	peer   wire.Peer
	relays sync.WaitGroup
	// sent counts the bytes put on the network. moves counts the reads and writes of all streams.
	sent, moves atomic.Int64
}

func (d *departure) newTransmission(ticket string) *transmission {
	t := &transmission{departure: d, peer: d.Peer}
	t.peer.Ticket = ticket
	return t
}

// wait returns the bytes sent, once the streams have ended.
func (t *transmission) wait() int64 {
	t.relays.Wait()
	return t.sent.Load()
}

// perform returns when QEMU has written all of the guest, some of which may still be on its way. abort closes
// the streams, which makes QEMU give up and run on.
func (t *transmission) perform(
	ctx context.Context, abort context.CancelCauseFunc, cookie []byte,
) (virt.Migrated, error) {
	watching, stopWatching := context.WithCancel(ctx)
	// The watchers are not waited for here, since the guest is paused by the time that this returns.
	defer stopWatching()
	t.relays.Go(func() { t.watchLink(watching, abort) })
	t.relays.Go(func() { t.watchGuest(watching, abort) })
	return t.hypervisor.PerformMigration(ctx, t.guest.ID, cookie, func(stream string, conn net.Conn) {
		t.relays.Go(func() {
			err := t.service.Sender.Relay(ctx, t.peer, stream, conn, func(sent int64) {
				t.sent.Add(sent)
				t.moves.Add(1)
			})
			if err != nil && ctx.Err() == nil {
				t.service.Log.DebugContext(ctx, "a stream broke off", "server", t.guest.ID, "stream", stream, "error", err)
			}
		})
	})
}

// watchLink does not call the hypervisor, which a dead link can hold up.
func (t *transmission) watchLink(ctx context.Context, abort context.CancelCauseFunc) {
	limit := t.service.Live.StallTimeout.Duration
	var seen int64
	// The silence is added up, so that an agent which was itself suspended does not blame the link.
	for silence := time.Duration(0); backoff.Sleep(ctx, progressPoll) == nil; {
		silence += progressPoll
		if now := t.moves.Load(); now != seen {
			seen, silence = now, 0
		} else if silence >= limit {
			abort(linkError(fmt.Errorf("it carried nothing for %s (live_migration.stall_timeout)", limit)))
		}
	}
}

// watchGuest reports the progress, and steps in if the guest changes its memory too fast.
func (t *transmission) watchGuest(ctx context.Context, abort context.CancelCauseFunc) {
	live, id := t.service.Live, t.guest.ID
	policy := converge.Policy{Budget: live.PauseBudget.Duration, Limit: live.MaxPauseBudget.Duration}
	defer t.service.progress.Delete(id)
	for backoff.Sleep(ctx, progressPoll) == nil {
		sample, err := t.hypervisor.MigrationProgress(ctx, id)
		if err != nil || ctx.Err() != nil {
			continue
		}
		t.report(sample, policy.Budget)
		if c, _ := t.journal.FindCopy(t.Copy); c.PauseForMove == t.MoveID && sample.Pass > 0 && !t.result.Forced {
			t.result.Forced = t.hypervisor.Pause(ctx, id) == nil
			continue
		}
		switch policy.Next(time.Now(), sample) {
		case converge.RaiseBudget:
			err = t.hypervisor.SetPauseBudget(ctx, id, policy.Budget)
		case converge.Throttle:
			err = t.hypervisor.Throttle(ctx, id)
		case converge.Abort:
			abort(fault.New(fault.Conflict, "the guest changes its memory faster than the link can carry it, even with "+
				"a pause of %s and its processors slowed by %d%%; force the move to complete, or migrate it cold",
				policy.Budget, t.result.ThrottlePercent))
		case converge.Continue:
		}
		if err != nil && ctx.Err() == nil {
			t.service.Log.WarnContext(ctx, "cannot adjust a live migration", "server", id, "error", err)
		}
	}
}

func (t *transmission) report(sample virt.MigrationProgress, budget time.Duration) {
	t.result.ThrottlePercent = max(t.result.ThrottlePercent, sample.ThrottlePercent)
	done := sample.Memory.Processed + sample.Disk.Processed
	t.guest.Progress.Total.Store(done + sample.Memory.Remaining + sample.Disk.Remaining)
	t.guest.Progress.Done.Store(done)
	t.service.progress.Store(t.guest.ID, wire.MigrationProgress{
		Memory: wire.MigrationBytes(sample.Memory), Disk: wire.MigrationBytes(sample.Disk),
		Pass: sample.Pass, PauseBudget: budget, ThrottlePercent: sample.ThrottlePercent,
	})
}
