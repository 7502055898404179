package placement

import (
	"context"
	"sync"
	"time"

	"github.com/ferry/ferry/internal/fault"
)

// maxHoldTime keeps a lost message or a slow plugin from holding up every other placement.
const maxHoldTime = time.Second

// timedLock makes a conductor's placements run one at a time, since overlapping ones would only invalidate
// each other's rankings. It only saves work: the ledger is what keeps the claims correct.
type timedLock chan struct{}

func newTimedLock() timedLock { return make(timedLock, 1) }

// take waits for the lock, or for ctx to end. The lock is freed by release, or after maxHoldTime.
func (l timedLock) take(ctx context.Context) (release func()) {
	select {
	case l <- struct{}{}:
		return l.hold()
	case <-ctx.Done():
		return func() {}
	}
}

func (l timedLock) hold() (release func()) {
	unlock := sync.OnceFunc(func() { <-l })
	timer := time.AfterFunc(maxHoldTime, unlock)
	return func() {
		timer.Stop()
		unlock()
	}
}

// takeSlot waits for a slot to place in. A move that has waited for maxHoldTime also accepts the second or
// the third slot, which start from the second or the third best host. A burst is then placed three at a time.
func (p *Placer) takeSlot(ctx context.Context, isMove bool) (slot int, release func(), err error) {
	if !isMove {
		return 0, p.slots[0].take(ctx), nil
	}
	var second, third timedLock
	var tooLate <-chan time.Time
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		// A refusal in time is better than an answer that comes after the caller has given up.
		tooLate = time.After(time.Until(deadline) * 3 / 4)
	}
	for waitedLong := time.After(maxHoldTime); ; second, third = p.slots[1], p.slots[2] {
		select {
		case p.slots[0] <- struct{}{}:
			return 0, p.slots[0].hold(), nil
		case second <- struct{}{}:
			return 1, second.hold(), nil
		case third <- struct{}{}:
			return 2, third.hold(), nil
		case <-waitedLong:
		case <-tooLate:
			return 0, nil, fault.New(fault.TooMany,
				"Too many other moves are waiting to be scheduled, so this one was not begun; try again.")
		case <-ctx.Done():
			return 0, nil, ctx.Err()
		}
	}
}
