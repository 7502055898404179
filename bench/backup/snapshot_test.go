//go:build bench

package backup_test

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

const snapshotRuns = 9

// longestGap is the longest time between two of a busy guest's writes while fn runs.
func (r *rig) longestGap(s apitest.Server, fn func()) (longest float64) {
	console := filepath.Join(filepath.Dir(r.overlay(s)), "console.log")
	var done atomic.Bool
	var watching sync.WaitGroup
	watching.Go(func() {
		var size int64
		for last := time.Now(); ; time.Sleep(time.Millisecond) {
			info, err := os.Stat(console)
			if !assert.NoError(r.T, err) || !assert.Less(r.T, time.Since(last), time.Minute) {
				return
			} else if info.Size() != size {
				size, longest, last = info.Size(), max(longest, time.Since(last).Seconds()), time.Now()
				if done.Load() {
					return
				}
			}
		}
	})
	fn()
	done.Store(true)
	watching.Wait()
	return longest
}

func TestSnapshotsAndRollbacksCostTheSameAtAnySize(t *testing.T) {
	r := newRig(t)
	var gapBySize []float64
	for _, sizeMiB := range []int{100, *largeMiB} {
		s := r.server(guest.Busy, sizeMiB)
		var gaps, undisturbed, restarts, rollbacks []float64
		for n := range snapshotRuns {
			r.Run("sync", "-f", r.noise)
			undisturbed = append(undisturbed, r.longestGap(s, func() { time.Sleep(200 * time.Millisecond) }))
			gaps = append(gaps, r.longestGap(s, func() { s.Succeeds(s.Snapshot(fmt.Sprint(n)), "ACTIVE") }))
			// Only a snapshot of the overlay that holds the data shows what its size costs.
			if n < snapshotRuns-1 {
				s.Succeeds(s.DeleteSnapshot(fmt.Sprint(n)), "ACTIVE")
			}
		}
		for range 5 {
			restarts = append(restarts, r.seconds(func() {
				s.Does(apitest.Stop, "SHUTOFF")
				s.Does(apitest.Start, "ACTIVE")
			}))
			bridged.Booted(s)
			rollbacks = append(rollbacks,
				r.seconds(func() { s.Succeeds(s.RollBack(fmt.Sprint(snapshotRuns-1), `{}`), "ACTIVE") }))
			bridged.Booted(s)
		}
		t.Logf("%d MiB: gaps %.3f, without a snapshot %.3f; rollbacks %.2f, stops and starts %.2f",
			sizeMiB, gaps, undisturbed, rollbacks, restarts)
		check(t, fmt.Sprintf("a rollback of %d MiB against a stop and a start", sizeMiB),
			median(rollbacks)/median(restarts), 1.5)
		gapBySize = append(gapBySize, median(gaps))
		s.Delete()
	}
	check(t, "the gap with the large disk against the small", gapBySize[1]/gapBySize[0], 1.5)
}
