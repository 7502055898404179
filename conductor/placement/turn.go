package placement

import (
	"context"
	"sync"
	"time"

	"github.com/ferry/ferry/internal/fault"
)

// longestTurn keeps a lost message or a slow plugin from holding up every other placement.
const longestTurn = time.Second

// turn lets a conductor's placements go one at a time, since those that overlap would only overtake
// each other. It saves work and guards nothing: the ledger does that.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

// take waits for the turn, or for ctx to end. The turn passes on at release, or after longestTurn.
func (t turn) take(ctx context.Context) (release func()) {
	select {
	case t <- struct{}{}:
		return t.hold()
	case <-ctx.Done():
		return func() {}
	}
}

func (t turn) hold() (release func()) {
	passOn := sync.OnceFunc(func() { <-t })
	timer := time.AfterFunc(longestTurn, passOn)
	return func() {
		timer.Stop()
		passOn()
	}
}

// takeSlot waits for the turn to place. A move that has waited for longestTurn will also take a side
// lane, which is for the second or the third best host, so that a burst is placed three at a time.
func (p *Placer) takeSlot(ctx context.Context, isMove bool) (slot int, release func(), err error) {
	if !isMove {
		return 0, p.slots[0].take(ctx), nil
	}
	var second, third turn
	var tooLate <-chan time.Time
	if deadline, awaited := ctx.Deadline(); awaited { // a refusal is better than an answer that comes after its caller has gone
		tooLate = time.After(time.Until(deadline) * 3 / 4)
	}
	for impatient := time.After(longestTurn); ; second, third = p.slots[1], p.slots[2] {
		select {
		case p.slots[0] <- struct{}{}:
			return 0, p.slots[0].hold(), nil
		case second <- struct{}{}:
			return 1, second.hold(), nil
		case third <- struct{}{}:
			return 2, third.hold(), nil
		case <-impatient:
		case <-tooLate:
			return 0, nil, fault.New(fault.TooMany,
				"Too many other moves are waiting to be scheduled, so this one was not begun; try again.")
		case <-ctx.Done():
			return 0, nil, ctx.Err()
		}
	}
}
