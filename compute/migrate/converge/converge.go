// Package converge decides how a live migration deals with a guest that changes its memory while that is being
// sent, and predicts what the migration will cost. Not for import by other programs.
package converge

import (
	"time"

	"github.com/ferry/ferry/virt"
)

const (
	// A pass over the memory is stuck unless it sends less than this share of the pass before.
	minShrink = 0.75
	// stepInterval is the least time between two steps, since a small guest's passes take only milliseconds.
	stepInterval = time.Second
	// throttledSteps is how many more steps a throttled guest is given. QEMU needs about ten to reach its
	// strongest throttle.
	throttledSteps = 20
)

// Action is what a migration is to do next.
type Action int

// The actions, in the order in which a busy guest meets them.
const (
	Continue Action = iota
	RaiseBudget
	Throttle
	Abort
)

// Policy follows one migration. It takes a step whenever the passes over the memory have stopped shrinking.
type Policy struct {
	// Budget is the present pause budget, and Limit the most that it may become.
	Budget, Limit time.Duration

	// pass and processed are from the sample in which the present pass was first seen.
	pass, processed int64
	lastPassBytes   float64
	steppedAt       time.Time
	throttledFor    int
}

// Next takes a sample of the migration's progress.
func (p *Policy) Next(now time.Time, sample virt.MigrationProgress) Action {
	if sample.Pass <= max(p.pass, 1) {
		return Continue
	}
	if p.steppedAt.IsZero() {
		p.steppedAt = now
	}
	passBytes := float64(sample.Memory.Processed-p.processed) / float64(sample.Pass-max(p.pass, 1))
	stuck := p.lastPassBytes > 0 && passBytes > minShrink*p.lastPassBytes
	p.pass, p.processed, p.lastPassBytes = sample.Pass, sample.Memory.Processed, passBytes
	if !stuck || now.Sub(p.steppedAt) < stepInterval {
		return Continue
	}
	p.steppedAt = now
	if p.Budget < p.Limit {
		p.Budget = min(2*p.Budget, p.Limit)
		return RaiseBudget
	}
	p.throttledFor++
	switch {
	case p.throttledFor == 1:
		return Throttle
	case p.throttledFor > throttledSteps:
		return Abort
	}
	return Continue
}
