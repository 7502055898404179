//go:build bench

package scale_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/test/apitest"
)

const (
	mostHosts, serversPerHost, inFlight, longRun = 1000, 20, 200, 10_000
	// Each of a move's seven tasks takes stepDelay, so that many moves are in flight without all of them
	// waiting for a CPU.
	stepDelay = "2500ms"
	pollPause = 3 * time.Second
	// spareClients adds clients, because each spends part of its time between two moves.
	spareClients = 1.2

	maxGrowth, maxIdleCores, maxMemoryGrowth = 2, 0.25, 1.15
)

type sizeCosts struct{ move, page figures }

// keepMoving does the given number of resizes and confirms, and returns the median number of moves that were
// in flight meanwhile.
func (f *ferry) keepMoving(servers []server, moves, open int, finished func(count int)) int64 {
	var counts []int64
	var watching sync.WaitGroup
	ctx, stop := context.WithCancel(f.t.Context())
	defer stop()
	watching.Go(func() {
		for backoff.Sleep(ctx, 2*time.Second) == nil {
			var count int64
			err := f.db.Read(ctx).Model(&serverdb.Move{}).
				Where("status IN ?", append([]cloud.MoveStatus{cloud.MoveFinished, cloud.Confirming}, cloud.MovesUnderWay...)).
				Count(&count).Error
			if err == nil {
				counts = append(counts, count)
			}
		}
	})
	var done atomic.Int64
	concurrently(f.t, moves, int(spareClients*float64(open)), func(i int) error {
		_, err := f.cycle(&servers[i], pollPause)
		finished(int(done.Add(1)))
		return err
	})
	stop()
	watching.Wait()
	return median(counts)
}

func (f *ferry) measureSize(servers []server, moves, open int, finished func(count int)) (m sizeCosts) {
	t := f.t
	m.page = f.pageCost()
	var held int64
	var rate float64
	m.move, rate = f.cost(moves, func() { held = f.keepMoving(servers, moves, open, finished) })
	t.Logf("%d moves, %.1f a second, with a median of %d in flight; ms of CPU for each: %v", moves, rate, held, m.move)
	assert.GreaterOrEqual(t, held, int64(open), "moves in flight")
	f.requireClean()
	return m
}

// fill creates servers a hundred at a time until there are count, and lists them.
func (f *ferry) fill(count int) []server {
	read := f.db.Read(f.t.Context())
	counted := func(condition string) (n int64) {
		require.NoError(f.t, read.Model(&serverdb.Server{}).Where(condition).Count(&n).Error)
		return n
	}
	const building = "task_state IN ('scheduling', 'spawning')"
	for made := counted("TRUE"); made < int64(count); made += 100 {
		f.admin.Create("load", small, f.image, `, "min_count": 100`)
		for counted(building) > 200 {
			time.Sleep(500 * time.Millisecond)
		}
	}
	apitest.Until(f.t, "all are built", func() bool { time.Sleep(time.Second); return counted(building) == 0 })
	require.EqualValues(f.t, count, counted("vm_state = 'active'"))
	rows, err := db.All[serverdb.Server](read.Select("id", "flavor").Order("id")) // Random ids mix the hosts.
	require.NoError(f.t, err)
	servers := make([]server, len(rows))
	for i, row := range rows {
		servers[i].ID, servers[i].Flavor.Name = row.ID, row.Flavor.Name
	}
	return servers
}

func TestAThousandHosts(t *testing.T) {
	f := startFerry(t, "sim.step_delay="+stepDelay)
	f.addAgentBatch(1, mostHosts/10)
	tenth := f.measureSize(f.fill(mostHosts/10*serversPerHost), 144, inFlight/10, func(int) {})

	f.addAgentBatch(mostHosts/10+1, mostHosts)
	servers := f.fill(mostHosts * serversPerHost)
	// After three heartbeats an agent sends pulses instead of reports. In the two minutes that are measured,
	// each agent sends one full report.
	time.Sleep(3 * config.Default().Compute.ReportInterval.Duration)
	idle, _ := f.cost(120, func() { time.Sleep(120 * time.Second) })
	t.Logf("ms of CPU for each idle second: %v", idle)
	memory := make([]float64, 10)
	whole := f.measureSize(servers, longRun, inFlight, func(count int) {
		if count%(longRun/10) == 0 {
			tenths := 10 * count / longRun
			now := f.memory()
			memory[tenths-1] = now.total()
			t.Logf("MiB of memory after %d moves: %v", count, now)
		}
	})
	assert.LessOrEqual(t, whole.move.total()/tenth.move.total(), float64(maxGrowth), "CPU for a move")
	assert.LessOrEqual(t, whole.page.total()/tenth.page.total(), float64(maxGrowth), "CPU for a page")
	assert.Less(t, idle.total()/1000, maxIdleCores, "cores of an idle cloud")
	assert.LessOrEqual(t, median(memory[7:])/median(memory[:3]), maxMemoryGrowth, "memory at the end and at the start")
	f.overload(servers[longRun : longRun+3000])
}

// overload requests all the resizes at once. Each must either be carried out or be refused with a
// Retry-After.
func (f *ferry) overload(servers []server) {
	t, statuses := f.t, make([]int, len(servers))
	concurrently(t, len(servers), len(servers), func(i int) error {
		err := f.resize(&servers[i])
		refused, ok := errors.AsType[*refusal](err)
		if ok && refused.retryAfter != "" {
			statuses[i], err = refused.status, nil
		} else {
			statuses[i] = http.StatusAccepted
		}
		return err
	})
	tally := map[int]int{}
	for _, status := range statuses {
		tally[status]++
	}
	t.Logf("%d resizes at once are answered with: %v", len(servers), tally)
	assert.NotZero(t, tally[http.StatusTooManyRequests]+tally[http.StatusServiceUnavailable])
	concurrently(t, len(servers), inFlight, func(i int) error {
		s := &servers[i]
		r, err := f.decode(http.MethodGet, "/servers/"+s.ID, "")
		// After a 503 the move may or may not have begun.
		begun := r.Server.Status != "ACTIVE"
		if err != nil || statuses[i] != http.StatusServiceUnavailable && begun != (statuses[i] == http.StatusAccepted) {
			return cmp.Or(err, fmt.Errorf("%s is %s after a %d", s.ID, r.Server.Status, statuses[i]))
		} else if !begun {
			return nil
		}
		return cmp.Or(f.await(s, "VERIFY_RESIZE", pollPause), f.confirm(s, pollPause))
	})
	f.requireClean()
}
