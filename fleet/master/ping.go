package master

import (
	"context"
	"time"

	"github.com/ferry/ferry/internal/wire"
)

// pingMinion reports whether a minion answers in time. An open connection is not enough, since that of a dead
// machine stays open until its keepalive fails.
func (m *master) pingMinion(ctx context.Context, ping wire.MinionPing) (bool, error) {
	timeout := time.After(min(ping.Within, wire.MaxProbeTime))
	for {
		l, changed := m.linkTo(ping.Name)
		answered := make(chan struct{})
		if l != nil {
			m.running.Go(func() {
				if l.ping() {
					close(answered)
				}
			})
		}
		select {
		case <-answered:
			return true, nil
		case <-changed:
		case <-timeout:
			return false, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}
