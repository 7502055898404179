//go:build soak

// This test fails the host of a real, protected guest over and over.
package failover_test

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
	"github.com/ferry/ferry/test/services"
)

const downTime = 3 * time.Second

var failures = flag.Int("failures", 30, "how many failures to inject")

func TestMain(m *testing.M) { bridged.Main(m, guest.Records) }

type soak struct {
	*bridged.Cloud
	s apitest.Server
}

// running counts the guest's QEMUs on all hosts.
func running(serverID string) (count int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		line, _ := os.ReadFile(path)
		if bytes.Contains(line, []byte("\x00-uuid\x00"+serverID)) {
			count++
		}
	}
	return count
}

// neverTwice fails the test if it ever sees two QEMUs. It needs two looks, since QEMU forks as it starts.
func (k soak) neverTwice() {
	var watching sync.WaitGroup
	k.T.Cleanup(watching.Wait)
	watching.Go(func() {
		for before := 0; backoff.Sleep(k.T.Context(), 50*time.Millisecond) == nil; {
			now := running(k.s.ID)
			if !assert.False(k.T, before > 1 && now > 1, "two copies are running") {
				return
			}
			before = now
		}
	})
}

func (k soak) leaves(host string) {
	apitest.Until(k.T, "the guest has left its host", func() bool { return k.s.Host() != host })
}

// A failure returns once it has had its effect. The hosts are mended afterwards.
var kinds = []struct {
	name   string
	inject func(k soak, host, standby string)
}{
	{"power", func(k soak, host, _ string) {
		k.Fail(host, "power")
		k.leaves(host)
	}},
	{"a two-way partition", func(k soak, host, _ string) {
		k.Fail(host, "network")
		k.leaves(host)
	}},
	{"a one-way partition", func(k soak, host, _ string) {
		k.Fail(host, []string{"outbound", "inbound", "broker"}[rand.N(3)])
		time.Sleep(3 * downTime)
	}},
	{"a flapping link", func(k soak, host, _ string) {
		for range 3 {
			k.Fail(host, "network")
			time.Sleep(downTime/2 + rand.N(downTime*3/4))
			k.Mend(host)
			// A fence may begin before the host's first heartbeat has arrived.
			time.Sleep(downTime/2 + rand.N(downTime/2))
			k.Mend(host)
		}
	}},
	{"a conductor that dies in the failover", func(k soak, host, _ string) {
		before := k.LastFence(host).Optional("id")
		k.Fail(host, "network")
		apitest.Until(k.T, "the fence has begun", func() bool {
			return k.LastFence(host).Optional("id") != before
		})
		time.Sleep(rand.N(time.Second))
		require.NoError(k.T, syscall.Kill(k.PID("run", "conductor.pid"), syscall.SIGKILL))
		k.leaves(host)
	}},
	{"the standby's host too", func(k soak, host, standby string) {
		k.Fail(host, "power")
		time.Sleep(rand.N(2 * downTime))
		k.Fail(standby, "power")
		time.Sleep(2 * downTime)
		k.Mend(standby)
		k.leaves(host)
	}},
}

// settle waits until the guest runs, and returns the earliest instant to which a failover has taken it back.
func (k soak) settle(since string) (recovered time.Time) {
	apitest.Until(k.T, "the guest runs, and all is at rest", func() bool {
		server := k.s.Show()
		diagnosis := k.Admin.Post("/ferry/v1/doctor", `{}`)
		if slices.Contains(diagnosis.Each("diagnosis/findings", "kind"), "quarantine") {
			k.Admin.Post("/ferry/v1/doctor", apitest.JSONf(`{"discard": %s}`, k.s.ID))
			return false
		}
		return server.Text("status") == "ACTIVE" && diagnosis.Text("diagnosis/agrees") == "true" && running(k.s.ID) == 1 &&
			!slices.Contains(diagnosis.Each("diagnosis/findings", "kind"), "busy")
	})
	moves := k.Admin.Get("/ferry/v1/moves")
	for i, id := range moves.Each("moves", "id") {
		if id == since {
			break
		} else if at := bridged.Instant(moves, fmt.Sprintf("moves/%d/recovery/at", i)); !at.IsZero() {
			recovered = at
		}
	}
	return recovered
}

func TestFailuresOfRealGuests(t *testing.T) {
	c := bridged.Start(t, "../../../bin/ferry", "--hosts", "3", "--split",
		"--db", services.StartMariaDB(t).NewDatabase(t), "--bus", services.StartRabbitMQ(t).URL(),
		"--set", "log.level=error", "--set", "failover.enabled=true", "--set", "replication.interval=1s",
		"--set", "compute.report_interval=500ms", "--set", "conductor.service_down_time="+downTime.String())
	k := soak{c, c.Boot(guest.Records)}
	k.neverTwice()
	c.Ferry("server", "protect", k.s.ID)
	outcomes := map[string]int{}
	for n := range *failures {
		kind, host, lastMove := kinds[n%len(kinds)], k.s.Host(), c.Admin.Get("/ferry/v1/moves").Optional("moves/0/id")
		writes, boot := c.FollowWrites(k.s), bridged.Booted(k.s).Boot
		standby := bridged.Protected(k.s)
		time.Sleep(rand.N(time.Second))
		kind.inject(k, host, standby)
		mended := time.Now()
		c.Mend(host)
		c.Mend(standby)

		recovered, outcome := k.settle(lastMove), "ran on"
		report := bridged.Booted(k.s)
		switch {
		case !recovered.IsZero():
			outcome = "failed over"
			older := writes.Before(recovered)
			require.Positive(t, older)
			require.GreaterOrEqual(t, report.Writes, older, "a write from before %s is lost", recovered)
		case report.Boot != boot:
			outcome = "restarted on its host"
			require.GreaterOrEqual(t, report.Writes, writes.Before(mended), "a write is lost")
		default:
			require.Equal(t, host, k.s.Host())
			writes.Last()
		}
		t.Logf("%d: %s of %s: %s", n+1, kind.name, host, outcome)
		outcomes[kind.name+": "+outcome]++
	}
	t.Log(outcomes)
}
