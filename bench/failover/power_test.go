//go:build bench

package failover_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

const (
	powerCuts = 20
	downTime  = 4 * time.Second
	// piecesPerSecond is the rate of the guest's writes, 2 MiB a second.
	piecesPerSecond = 2 * mib / guest.StreamPiece
)

func TestPowerCuts(t *testing.T) {
	c := start(t, "--set", "failover.enabled=true", "--set", "compute.report_interval=500ms",
		"--set", "conductor.service_down_time="+downTime.String())
	s := c.Boot(guest.Logged)
	var starts []float64
	for range 5 {
		s.Does(apitest.Stop, "SHUTOFF")
		starts = append(starts, measure.Seconds(func() { s.Does(apitest.Start, "ACTIVE") }))
		bridged.Booted(s)
	}
	c.Ferry("server", "protect", s.ID)

	var lostSeconds, away, fences, spare []float64
	for range powerCuts {
		writes, dead := c.FollowWrites(s), s.Host()
		standby := bridged.Protected(s)
		time.Sleep(interval + rand.N(interval)) // The cut comes at any point of a round.
		cut := time.Now()
		c.Fail(dead, "power")
		apitest.Until(t, "the guest runs elsewhere", func() bool { return s.Host() == standby })
		took := time.Since(cut).Seconds()
		s.Settles("ACTIVE")

		found := bridged.Booted(s).Writes
		require.GreaterOrEqual(t, found, writes.Before(bridged.Instant(s.Move(), "recovery/at")))
		fence := c.LastFence(dead)
		fenced := bridged.Instant(fence, "off_at").Sub(bridged.Instant(fence, "created_at")).Seconds()
		require.Positive(t, fenced)
		lostSeconds = append(lostSeconds, float64(writes.Last()-found)/piecesPerSecond)
		away, fences = append(away, took), append(fences, fenced)
		spare = append(spare, (took-downTime.Seconds()-fenced)/measure.Median(starts))
		c.Mend(dead)
		c.DiscardQuarantine(s)
	}
	t.Logf("seconds' worth of writes lost %.1f; until the guest ran %.2f; fences %.2f; plain starts %.2f",
		lostSeconds, away, fences, starts)
	measure.AtMost(t, "the most writes lost, in intervals", slices.Max(lostSeconds)/interval.Seconds(), 2)
	measure.AtMost(t, "the longest time beyond service_down_time and the fence, in plain starts", slices.Max(spare), 3)
}
