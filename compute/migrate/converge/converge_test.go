package converge

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/virt"
)

// follow gives a policy a pass each second, of the sizes that next returns, and lists the steps that it takes.
func follow(next func(last int64) int64) (steps []Action, budgets []time.Duration) {
	policy := Policy{Budget: 50 * time.Millisecond, Limit: 500 * time.Millisecond}
	sample, size := virt.MigrationProgress{Pass: 1}, int64(1<<40)
	for now := time.Unix(0, 0); size > 0 && sample.Pass < 100 &&
		!slices.Contains(steps, Abort); now = now.Add(time.Second) {
		sample.Pass, sample.Memory.Processed, size = sample.Pass+1, sample.Memory.Processed+size, next(size)
		if action := policy.Next(now, sample); action != Continue {
			steps, budgets = append(steps, action), append(budgets, policy.Budget/time.Millisecond)
		}
	}
	return steps, budgets
}

func TestAGuestWhosePassesShrinkKeepsItsBudget(t *testing.T) {
	steps, _ := follow(func(last int64) int64 { return last / 2 })
	assert.Empty(t, steps)
}

func TestABusyGuestGetsTheLimitThenThrottlingThenAnAbort(t *testing.T) {
	steps, budgets := follow(func(last int64) int64 { return last })
	assert.Equal(t, []Action{RaiseBudget, RaiseBudget, RaiseBudget, RaiseBudget, Throttle, Abort}, steps)
	assert.Equal(t, []time.Duration{100, 200, 400, 500, 500, 500}, budgets)
}

func TestAnEstimateCountsWhatTheGuestChangesMeanwhile(t *testing.T) {
	f := Forecast{
		GuestLoad: virt.GuestLoad{UsedMemory: 1000}, DiskBytes: 9000, LinkRate: 1000,
		Budget: 50 * time.Millisecond, Limit: 500 * time.Millisecond, Setup: time.Second,
	}
	idle := f.Estimate()
	assert.Equal(t, []any{int64(10000), 11 * time.Second, switchover}, []any{idle.Bytes, idle.Duration, idle.Pause})

	// The passes after the first send 200 and 40 bytes, and the last of them fits the budget.
	f.DirtyRate = 200
	busy := f.Estimate()
	assert.InDelta(t, 10240, busy.Bytes, 1)
	assert.InDelta(t, 40*time.Millisecond+switchover, busy.Pause, 1000)

	f.DirtyRate, f.WriteRate = 0, 500
	assert.EqualValues(t, 20000, f.Estimate().Bytes)

	f.DirtyRate = 5000
	outrunning := f.Estimate()
	assert.Equal(t, []any{true, f.Limit + switchover}, []any{outrunning.Throttled, outrunning.Pause})
}
