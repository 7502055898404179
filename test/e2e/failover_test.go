package e2e_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

func qemusOf(s Server) []string { return processesUsing("\x00-uuid\x00" + s.ID) }

// countQEMUs watches a server until stop is called, which returns the most QEMUs that it had at once.
func countQEMUs(s Server) (stop func() int) {
	var stopped atomic.Bool
	var watching sync.WaitGroup
	most := 0
	watching.Go(func() {
		for ; !stopped.Load(); time.Sleep(50 * time.Millisecond) {
			most = max(most, len(qemusOf(s)))
		}
	})
	return func() int {
		stopped.Store(true)
		watching.Wait()
		return most
	}
}

func timeAt(t *testing.T, reply Reply, path string) time.Time {
	at, err := time.Parse(time.RFC3339Nano, reply.Text(path))
	require.NoError(t, err)
	return at
}

func TestAGuestThatIsCutOffIsFencedBeforeItStartsFromItsStandby(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2", "--set", "failover.enabled=true", "--set", "conductor.service_down_time=8s",
		"--set", "replication.interval=1s")
	s := c.admin.Create("server", "small", c.addGuest("qcow2"), `, "host": "host1"`)
	s.Settles("ACTIVE")
	c.run("ferry", "server", "protect", s.ID)
	first := booted(s)
	oldCopy := filepath.Dir(c.chain("host1", s)[0].Filename)
	replicated, announcedAt := guest.LastWrite(s.Console()), time.Now()
	Until(t, "the standby has that write", func() bool {
		return timeAt(t, s.Get("/ferry/v1/servers/"+s.ID+"/standby"), "standby/instant").After(announcedAt)
	})

	mostQEMUs := countQEMUs(s)
	defer mostQEMUs()
	c.run("ferry", "dev", "fail", "host1", "--dir", c.dir, "--how", "network")
	require.Len(t, qemusOf(s), 1, "the guest outlives the cut")
	Until(t, "it has failed over", func() bool { return s.Host() == "host2" })
	s.Settles("ACTIVE")
	fence := c.admin.Get("/ferry/v1/hosts/host1/fences").Part("fences/0")
	assert.Equal(t, "off", fence.Text("state"))
	assert.True(t, timeAt(t, fence, "off_at").Before(timeAt(t, s.Latest(), "started_at")))
	moved := booted(s)
	assert.Equal(t, []any{2, first.Checksum}, []any{moved.Boot, moved.Checksum})
	assert.GreaterOrEqual(t, moved.Writes, replicated)
	console, err := os.ReadFile(filepath.Join(oldCopy, "console.log"))
	require.NoError(t, err)
	assert.Greater(t, guest.LastWrite(string(console)), moved.Writes, "the old copy wrote on until it was fenced")

	assert.Equal(t, "host1 is back.", c.run("ferry", "dev", "mend", "host1", "--dir", c.dir))
	Until(t, "the old copy is quarantined", func() bool {
		found := c.admin.Post("/ferry/v1/doctor", "{}").Want(http.StatusOK).Each("diagnosis/findings", "kind")
		return strings.Contains(strings.Join(found, " "), "quarantine")
	})
	assert.DirExists(t, oldCopy)
	assert.Empty(t, c.virsh("host1", "list", "--all", "--uuid"))
	assert.Equal(t, 1, mostQEMUs())
}

// The hosts are simulated: this is about the commands, and about which traffic each failure cuts.
func TestADevHostCanFailInEachWayAndBeMended(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--driver", "sim", "--hosts", "2", "--set", "conductor.service_down_time=3s",
		"--set", "compute.report_interval=200ms")
	admin := terminalUser{c, nil}
	host1 := func(key string) string { return c.admin.Get("/ferry/v1/hosts/host1").Text("host/" + key) }
	fail := func(how string) { admin.must("dev", "fail", "host1", "--dir", c.dir, "--how", how) }
	admin.refused(`no host "host3"`, "dev", "fail", "host3", "--dir", c.dir)
	admin.refused("must be power, network", "dev", "fail", "host1", "--dir", c.dir, "--how", "fire")
	admin.refused("no `ferry dev` is running", "dev", "mend", "host1", "--dir", t.TempDir())
	assert.Regexp(t, `host2 +strip +fence_ferry_dev +on`, admin.must("host", "check-fence"))

	fail("broker")
	Until(t, "it is down", func() bool { return host1("up") == "false" })
	admin.must("run", "host1", "test.ping")
	fail("inbound")
	Until(t, "its heartbeats leave again", func() bool { return host1("up") == "true" })
	fail("outbound")
	Until(t, "it is down", func() bool { return host1("up") == "false" })

	admin.refused("give --yes", "host", "fence", "host1")
	admin.must("host", "fence", "host1", "--yes", "--reason", "it is mute")
	assert.Regexp(t, `Fence +off since .* device strip \(asked for by admin: it is mute\)`,
		admin.must("host", "show", "host1"))
	admin.refused("is powered off", "dev", "fail", "host1", "--dir", c.dir, "--how", "network")
	admin.must("dev", "mend", "host1", "--dir", c.dir)
	assert.Equal(t, "false", host1("forced_down"))
	admin.must("run", "host1", "test.ping")

	// The cloud stops cleanly with a host that is off.
	fail("power")
	assert.Regexp(t, `host1 +strip +fence_ferry_dev +off`, admin.must("host", "check-fence", "host1"))
}
