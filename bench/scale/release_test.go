//go:build bench

package scale_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/test/release"
)

// cpuPerMove returns a function that resizes and confirms under load, and gives the milliseconds of CPU for each.
func (f *ferry) cpuPerMove() func() float64 {
	const cycles, pause = 15, loadPause / moreMoves
	f.addAgents(fakeHosts)
	servers := f.boot(f.t, clients, clients, pause)
	return func() float64 {
		cpu, _ := f.cost(cycles*clients, func() {
			concurrently(f.t, clients, clients, func(i int) (err error) {
				for n := 0; n < cycles && err == nil; n++ {
					_, err = f.cycle(&servers[i], pause)
				}
				return err
			})
		})
		f.t.Log(f.program, cpu)
		return cpu.total()
	}
}

func TestCPUBesideTheLastRelease(t *testing.T) {
	program, err := release.Program()
	require.NoError(t, err)
	released, current := startProgram(t, program).cpuPerMove(), startFerry(t).cpuPerMove()
	// The first round warms each up. The clouds then take short turns, since the machine's speed changes by the minute.
	released()
	current()
	var before, now, ratios []float64
	for round := range 15 {
		if round%2 == 0 {
			before, now = append(before, released()), append(now, current())
		} else {
			now, before = append(now, current()), append(before, released())
		}
		ratios = append(ratios, now[round]/before[round])
	}
	t.Logf("ms of CPU for a resize and confirm: the last release %.1f, this build %.1f; the median ratio is %.3f",
		median(before), median(now), median(ratios))
	assert.LessOrEqual(t, median(ratios), 1.0)
}
