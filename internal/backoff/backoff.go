// Package backoff holds the pauses between attempts.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Sleep pauses for d, or until ctx ends, in which case it returns the context's error.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Delay is a pause that doubles from Min to Max.
type Delay struct {
	Min, Max time.Duration
	last     time.Duration
}

// Wait sleeps for the next pause. It adds jitter, so that callers do not all retry at once.
func (d *Delay) Wait(ctx context.Context) error {
	d.last = min(max(2*d.last, d.Min), d.Max)
	return Sleep(ctx, d.last/2+rand.N(d.last/2+1))
}

// Reset makes the next pause the shortest again.
func (d *Delay) Reset() { d.last = 0 }
