//go:build bench

package live_test

import (
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

// A gap varies much from move to move, so the short moves are repeated more often.
const shortRuns, longRuns = 9, 3

// move is one live migration, in seconds and bytes.
type move struct{ gap, pause, duration, expected, sent, toMove float64 }

func (r *rig) migrateLive(s apitest.Server) (m move) {
	plan := s.Post("/ferry/v1/servers/"+s.ID+"/moves/dry-run", `{"live": true}`).Want(http.StatusOK)
	m.expected, m.toMove = r.number(plan.Text("plan/live/seconds")), r.bytesToMove(s)
	m.gap = r.longestGap(bridged.Address(s), func() {
		began := time.Now()
		s.Act(apitest.MigrateLive).Want(http.StatusAccepted)
		ends(s, "MIGRATING")
		m.duration = time.Since(began).Seconds()
	})
	record := s.Move()
	require.Equal(r.T, "completed", record.Text("status"), "%s", record.Body)
	m.sent, m.pause = r.number(record.Text("bytes_sent")), r.number(record.Text("live/pause_seconds"))
	r.T.Logf("%+.3v", m)
	return m
}

func (r *rig) migrateCold(s apitest.Server) float64 {
	defer s.Does(apitest.Confirm, "ACTIVE")
	return r.longestGap(bridged.Address(s), func() {
		s.Act(apitest.Migrate).Want(http.StatusAccepted)
		ends(s, "RESIZE")
	})
}

func repeat[T any](times int, fn func() T) (results []T) {
	for range times {
		results = append(results, fn())
	}
	return results
}

func TestLiveMigrationsBesideTheirBaselines(t *testing.T) {
	r := newRig(t)
	bare := r.bareGuest()
	bareGaps := repeat(shortRuns, bare.migrate)
	bare.remove()
	t.Logf("bare virsh: %.3f", bareGaps)

	var coldGaps []float64
	moves := map[int][]move{}
	for _, sizeMiB := range []int{100, 1024, 4096} {
		s := r.server(sizeMiB)
		if sizeMiB == 100 {
			moves[sizeMiB] = repeat(shortRuns, func() move { return r.migrateLive(s) })
			coldGaps = repeat(longRuns, func() float64 { return r.migrateCold(s) })
		} else {
			moves[sizeMiB] = repeat(longRuns, func() move { return r.migrateLive(s) })
		}
		s.Delete()
	}

	itself, gapOf := func(gap float64) float64 { return gap }, func(m move) float64 { return m.gap }
	gap, bareGap, coldGap := median(moves[100], gapOf), median(bareGaps, itself), median(coldGaps, itself)
	t.Logf("longest gaps: %.0f ms live, %.0f ms with 4 GiB, %.0f ms by bare virsh, %.2f s cold",
		1000*gap, 1000*median(moves[4096], gapOf), 1000*bareGap, coldGap)
	measure.AtMost(t, "the gap against bare virsh's", gap/bareGap, 1.2)
	measure.AtMost(t, "the gap against a cold move's", gap/coldGap, 1.0/20)
	measure.AtMost(t, "the gap with 4 GiB against 100 MiB", median(moves[4096], gapOf)/gap, 1.5)
	measure.AtMost(t, "the duration against the link's",
		median(moves[1024], func(m move) float64 { return m.duration / (m.toMove / linkRate) }), 1.3)
	measure.AtMost(t, "the bytes sent against overlay and memory",
		median(moves[1024], func(m move) float64 { return m.sent / m.toMove }), 1.1)
	measure.AtMost(t, "the dry run's error",
		median(moves[1024], func(m move) float64 { return math.Abs(m.expected/m.duration - 1) }), 0.3)
}
