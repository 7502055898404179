//go:build bench

package fleet_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/fleet/rig"
)

func startCloud(t *testing.T, settings ...string) *rig.Cloud {
	cloud := rig.Start(t, settings...)
	var err error
	cloud.Program, err = filepath.Abs(cmp.Or(os.Getenv("FERRY"), "../../bin/ferry"))
	require.NoError(t, err)
	require.FileExists(t, cloud.Program, "`make bench` builds it")
	return cloud
}

func median(runs int, run func()) time.Duration {
	times := make([]time.Duration, runs)
	for i := range times {
		began := time.Now()
		run()
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return times[runs/2]
}

// The master is the real program. The minions share this process, but each has its own key, journal and TLS
// connection.
func TestFiveThousandMinions(t *testing.T) {
	const (
		most, fewest = 5000, 500
		// maxSlowdown limits the time per minion in the largest fleet, relative to that in the smallest.
		maxSlowdown = 1.5
		maxKiB      = 100
	)
	// Keep-alives are turned off, so that every byte on a connection belongs to a job.
	c := startCloud(t, "fleet.keepalive=24h", "fleet.deadline=5m").NewCluster(t, "default")
	ping := func(target string, want int) {
		dispatch, err := c.API.StartJob(t.Context(), client.JobRequest{Target: target, Function: "test.ping"})
		require.NoError(t, err)
		report, err := c.API.WaitJob(t.Context(), dispatch.Job.ID, nil)
		require.NoError(t, err)
		require.Len(t, report.Results, want)
		for _, result := range report.Results {
			require.Equal(t, "ok True\n", result.Status+" "+string(result.Stdout), result)
		}
	}
	c.Master.Spawn()
	apitest.Until(t, "the master is up", func() bool {
		masters, _ := c.API.Masters(t.Context())
		return len(masters) == 1
	})
	empty := c.Master.MemoryKiB("VmRSS")

	var minions []*rig.Role
	each := map[int]time.Duration{}
	for _, size := range []int{fewest, 2000, most} {
		known := len(minions)
		for len(minions) < size {
			minions = append(minions, c.NewMinion(fmt.Sprint("host", len(minions)+1)))
		}
		c.Accept(minions[known:]...)
		for _, m := range minions[known:] {
			m.Start()
		}
		c.Await("*", size, "online")
		took := median(3, func() { ping("*", size) })
		each[size] = took / time.Duration(size)
		t.Logf("%4d minions answer a ping in %v, %v each; the master holds %d MiB",
			size, took.Round(time.Millisecond), each[size], c.Master.MemoryKiB("VmRSS")>>10)
	}
	slowdown := float64(each[most]) / float64(each[fewest])
	t.Logf("a minion among %d costs %.2f times one among %d", most, slowdown, fewest)
	assert.LessOrEqual(t, slowdown, maxSlowdown)
	peak := float64(c.Master.MemoryKiB("VmHWM")) / most
	t.Logf("at its peak the master held %.0f KiB for each minion, counting the %d MiB that it holds with none",
		peak, empty>>10)
	assert.Less(t, peak, float64(maxKiB))

	before := c.Received()
	require.Len(t, before, most)
	ping("host1234", 1)
	t.Logf("a job for one minion sent bytes to %d of %d connections", c.Touched(before), most)
	assert.Equal(t, 1, c.Touched(before))

	const deleted = 10
	before = c.Received()
	for _, m := range minions[:deleted] {
		require.NoError(t, c.API.DeleteKeys(t.Context(), m.Key()))
		m.Stop()
	}
	t.Logf("deleting %d keys touched %d connections", deleted, c.Touched(before))
	assert.Equal(t, deleted, c.Touched(before))
	ping("*", most-deleted)
}
