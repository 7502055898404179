//go:build bench

package downtime_test

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
)

// series holds the moves of one guest, and the seconds that a plain start and a plain copy took.
type series struct {
	name        string
	sizeMiB     int
	moves       []move
	start, copy float64
}

func (r *rig) measure(name string, workload guest.Workload, sizeMiB int) series {
	s := r.stoppedServer(workload, sizeMiB)
	defer s.Delete()
	result := series{
		name: name, sizeMiB: sizeMiB, copy: r.plainCopy(r.file(s.Host(), s, "root.qcow2")), start: r.plainStart(s),
	}
	for range runs {
		result.moves = append(result.moves, r.migrate(s))
	}
	return result
}

func (s series) off() float64 { return median(s.moves, func(m move) float64 { return m.off }) }

// cold is the off time of a move that copies after power-off.
func (s series) cold() float64 { return s.copy + s.start }

func TestDowntime(t *testing.T) {
	r := newRig(t, "")
	r.prepareSSH()
	stopped := r.stoppedServer(guest.Idle, 1024)
	var ferry, scp []cost
	for range runs {
		r.warm(r.file(stopped.Host(), stopped, "root.qcow2"))
		ferry = append(ferry, r.migrateStopped(stopped))
		moved := r.file(stopped.Host(), stopped, "root.qcow2")
		r.warm(moved)
		scp = append(scp, r.scp(moved))
	}
	stopped.Delete()
	flatten := r.flattenAndSCP()

	r.shape()
	idle := r.measure("1 GiB, idle", guest.Idle, 1024)
	small := r.measure("100 MiB, writing", guest.Stream, 100)
	medium := r.measure("1 GiB, writing", guest.Stream, 1024)
	large := r.measure("4 GiB, writing", guest.Stream, 4096)

	fmt.Print(
		"\n| overlay and guest | off | plain start | copy, then start | shutdown | boot | longest gap in writes | sent while off |\n|---|---|---|---|---|---|---|---|\n",
	)
	for _, s := range []series{idle, small, medium, large} {
		gap := slices.MaxFunc(s.moves, func(a, b move) int { return cmp.Compare(a.longestGap, b.longestGap) }).longestGap
		fmt.Printf("| %s | %.2f s | %.2f s | %.1f s | %.2f s | %.1f s | %.2f s | %.2f MiB |\n",
			s.name, s.off(), s.start, s.cold(),
			median(s.moves, func(m move) float64 { return m.shutdown }),
			median(s.moves, func(m move) float64 { return m.boot }),
			gap, median(s.moves, func(m move) float64 { return m.sentOff })/mib)
	}
	wall, cpu := func(c cost) float64 { return c.seconds }, func(c cost) float64 { return c.cpuSeconds }
	fmt.Printf("\nUnshaped, 1 GiB: Ferry %.2f s on %.2f CPU s; scp %.2f s on %.2f CPU s; flatten and scp %.1f s.\n",
		median(ferry, wall), median(ferry, cpu), median(scp, wall), median(scp, cpu), flatten)

	fmt.Print("\n| measure | target | measured |\n|---|---|---|\n")
	atLeast(t, "copy after power-off against off time, 1 GiB", 10, medium.cold()/medium.off())
	atLeast(t, "the same, 4 GiB", 40, large.cold()/large.off())
	atMost(t, "off time at 4 GiB against 100 MiB", 1.5, large.off()/small.off())
	atMost(t, "off time of an idle guest against a plain start", 2, idle.off()/idle.start)
	atMost(t, "bytes sent against the overlay's allocated size, idle", 1.02,
		median(idle.moves, func(m move) float64 { return m.sent / m.allocated }))
	atLeast(t, "scp's time against Ferry's, unshaped", 2, median(scp, wall)/median(ferry, wall))
	atLeast(t, "scp's CPU time against Ferry's", 2, median(scp, cpu)/median(ferry, cpu))
	atMost(t, "peak memory of all roles together, MiB", 100, r.peakMiB())

	if path := os.Getenv("CHART"); path != "" {
		require.NoError(t, os.WriteFile(path, chart(small, medium, large), 0o644))
	}
}

func atLeast(t *testing.T, measure string, target, value float64) {
	fmt.Printf("| %s | at least %g | %.3f |\n", measure, target, value)
	assert.GreaterOrEqual(t, value, target, measure)
}

func atMost(t *testing.T, measure string, target, value float64) {
	fmt.Printf("| %s | at most %g | %.3f |\n", measure, target, value)
	assert.LessOrEqual(t, value, target, measure)
}
