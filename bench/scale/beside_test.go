//go:build bench

package scale_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	fakeHosts, clients, listed = 4, 8, 200
	// Nova is polled at these intervals, and Ferry's are divided by its target speed-up. Both are then polled
	// about equally often per move, and the interval dominates neither result.
	latencyPause, loadPause = 50 * time.Millisecond, 500 * time.Millisecond

	// These are the targets: how many times better than Nova's each of Ferry's figures must be.
	lessCPU, moreMoves, shorter, lessListCPU, lessMemory = 40, 30, 20, 30, 8
)

type measured struct {
	latency          time.Duration
	moveCPU, listCPU figures
	movesPerSecond   float64
	memory           figures
}

// measure runs the benchmark on one cloud. The faster cloud is given more samples, so that both are measured
// over several seconds.
func (s *stack) measure(samples int, latencyPause, loadPause time.Duration) (m measured) {
	t := s.t
	servers := s.boot(t, clients, clients, loadPause)
	load := func(rounds int) {
		concurrently(t, clients, clients, func(i int) (err error) {
			for round := 0; round < rounds && err == nil; round++ {
				_, err = s.cycle(&servers[i], loadPause)
			}
			return err
		})
	}
	load(2) // to warm up

	latencies := make([]time.Duration, 10*samples)
	concurrently(t, len(latencies), 1, func(i int) (err error) {
		latencies[i], err = s.cycle(&servers[0], latencyPause)
		return err
	})
	m.latency = median(latencies)
	t.Logf("request to VERIFY_RESIZE: %v", m.latency.Round(100*time.Microsecond))

	s.polls.Store(0)
	moves := 5 * samples * clients
	m.moveCPU, m.movesPerSecond = s.cost(moves, func() { load(moves / clients) })
	t.Logf("%.2f resizes and confirms a second, with %.1f polls each; ms of CPU for each: %v",
		m.movesPerSecond, float64(s.polls.Load())/float64(moves), m.moveCPU)

	s.boot(t, listed-clients, clients, loadPause)
	list := func(int) error {
		r, err := s.decode(http.MethodGet, "/servers/detail", "")
		if err == nil && len(r.Servers) != listed {
			err = fmt.Errorf("%d servers are listed", len(r.Servers))
		}
		return err
	}
	concurrently(t, 2, 1, list)
	m.listCPU, _ = s.cost(20*samples, func() { concurrently(t, 20*samples, 1, list) })
	m.memory = s.memory()
	t.Logf("ms of CPU for a list of %d: %v", listed, m.listCPU)
	t.Logf("MiB of memory: %v", m.memory)
	return m
}

func TestBesideNova(t *testing.T) {
	var nova, ours measured
	t.Run("Nova", func(t *testing.T) { nova = startNova(t, fakeHosts).measure(1, latencyPause, loadPause) })
	t.Run("Ferry", func(t *testing.T) {
		f := startFerry(t)
		f.addAgents(fakeHosts)
		// Ferry gets the same quotas as Nova, so that both have to count usage.
		f.admin.Do(http.MethodPut, "os-quota-sets/"+f.admin.ProjectID,
			`{"quota_set": {"instances": 100000, "cores": 1000000, "ram": 100000000}}`).Want(http.StatusOK)
		ours = f.measure(15, latencyPause/shorter, loadPause/moreMoves)
		f.requireClean()
	})
	require.True(t, nova.memory != nil && ours.memory != nil, "both must have been measured")
	for _, row := range []struct {
		name          string
		ratio, target float64
	}{
		{"CPU for a resize and confirm", nova.moveCPU.total() / ours.moveCPU.total(), lessCPU},
		{"resizes and confirms a second", ours.movesPerSecond / nova.movesPerSecond, moreMoves},
		{"request to VERIFY_RESIZE", float64(nova.latency) / float64(ours.latency), shorter},
		{"CPU for a list", nova.listCPU.total() / ours.listCPU.total(), lessListCPU},
		{"memory", nova.memory.total() / ours.memory.total(), lessMemory},
	} {
		t.Logf("%-30s %5.1f times better; the target is %.0f", row.name, row.ratio, row.target)
		assert.GreaterOrEqual(t, row.ratio, row.target, row.name)
	}
}
