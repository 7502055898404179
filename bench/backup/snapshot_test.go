//go:build bench

package backup_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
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
		r.writesReachTheDisk(s)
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
		measure.AtMost(t, fmt.Sprintf("a rollback of %d MiB against a stop and a start", sizeMiB),
			measure.Median(rollbacks)/measure.Median(restarts), 1.5)
		gapBySize = append(gapBySize, measure.Median(gaps))
		s.Delete()
	}
	measure.AtMost(t, "the gap with the large disk against the small", gapBySize[1]/gapBySize[0], 1.5)
}

// writesReachTheDisk checks that each of the busy guest's dots stands for a request to its disk.
func (r *rig) writesReachTheDisk(s apitest.Server) {
	requests := func() float64 {
		_, after, _ := strings.Cut(r.Virsh(s.Host(), "domblkstat", s.ID, "vda"), "wr_req ")
		return r.number(strings.Fields(after)[0])
	}
	dots := func() int {
		console, err := os.ReadFile(filepath.Join(filepath.Dir(r.overlay(s)), "console.log"))
		require.NoError(r.T, err)
		return len(console)
	}
	requestsBefore, dotsBefore := requests(), dots()
	apitest.Until(r.T, "the guest has written", func() bool { return dots() > dotsBefore+500 })
	require.GreaterOrEqual(r.T, requests()-requestsBefore, 490.0)
}
