package placement

import (
	"context"
	"sync"
	"time"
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
	case <-ctx.Done():
		return func() {}
	}
	passOn := sync.OnceFunc(func() { <-t })
	timer := time.AfterFunc(longestTurn, passOn)
	return func() {
		timer.Stop()
		passOn()
	}
}
