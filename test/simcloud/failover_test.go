package simcloud_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/wire"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/fencedevice"
)

const failoverOn = "failover.enabled=true"

func priority(value string) string {
	return JSONf(`, "metadata": {"ferry:failover_priority": %s}`, value)
}

// F4 and F5: a host is cut off while its guests run, and comes back to those that could not leave.
func TestAHostThatIsCutOffIsFencedBeforeItsServersStartElsewhere(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		t.Parallel()
		r := newRack(t, 2, database, failoverOn)
		r.startConductor("second conductor", &interceptor{})
		r.admin.NewFlavor("urgent", `"vcpus": 1, "ram": 512, "disk": 1`)
		specs := func(value string) Reply {
			return r.admin.Post("flavors/urgent/os-extra_specs",
				JSONf(`{"extra_specs": {"ferry:failover_priority": %s}}`, value))
		}
		specs("first").Want(http.StatusOK)
		r.admin.Post("servers",
			JSONf(`{"server": {"name": "a", "flavorRef": "urgent", "imageRef": %s, "networks": "none"}}`,
				r.image)).Refused(http.StatusBadRequest, "from -1000 to 1000")
		specs("5").Want(http.StatusOK)
		last, plain := r.protectedOn("host2", priority("-1")), r.bootOn("host1", "small", priority("9"))
		second, first := r.bootOn("host1", "urgent", ""), r.protectedOn("host2", priority("7"))
		r.protect(second, "host2")
		last.Post("servers/"+last.ID+"/metadata", `{"metadata": {"ferry:failover_priority": "1001"}}`).
			Refused(http.StatusBadRequest, "from -1000 to 1000")
		r.hosts["host2"].hooks.Store("Start", func() error {
			assert.False(t, r.machines["host1"].isOn(), "a guest started before its host was off")
			return nil
		})

		r.machines["host1"].cutCable(cable.All)
		failover := r.failoverOf("host1", "waiting")
		assert.Contains(t, failover.Text("evidence"), "host2 could not reach it, and it has no minion")
		assert.Equal(t, []string{plain.ID, first.ID, second.ID, last.ID}, failover.Each("servers", "server_id"))
		assert.Equal(t, []string{"waiting", "evacuated", "evacuated", "evacuated"}, failover.Each("servers", "state"))
		assert.Contains(t, failover.Text("servers/0/problem"), "--lose-disks")
		assert.Equal(t, []string{last.ID, second.ID, first.ID}, r.admin.Get("/ferry/v1/moves").Each("moves", "server_id"))
		assert.Contains(t, r.runDoctor(`{}`).Each("findings", "kind"), "failover")
		assert.Contains(t, string(r.admin.Get("/ferry/v1/audit").Body), "failover.start")
		heard, _ := time.Parse(time.RFC3339Nano, failover.Text("last_heard_at"))
		began, _ := time.Parse(time.RFC3339Nano, failover.Text("started_at"))
		assert.GreaterOrEqual(t, began.Sub(heard), downTime-10*time.Millisecond)
		t.Logf("the failover began %s after the heartbeat had expired", began.Sub(heard)-downTime)

		r.mendAll()
		assert.Contains(t, r.failoverOf("host1", "incomplete").Text("outcome"), "came back")
		assert.True(t, r.runsOn(plain, "host1") && r.runsOn(first, "host2"))
		assert.Len(t, r.admin.Get("/ferry/v1/failovers").Each("failovers", "id"), 1, "both conductors began one")
		assert.NotContains(t, r.runDoctor(`{}`).Each("findings", "kind"), "failover")
	})
}

func TestSharedDisksAreWaitedForAndPreferredToAStandby(t *testing.T) {
	t.Parallel()
	r := newRack(t, 3, failoverOn)
	r.shareAmong("host1", "host3")
	s, plain := r.protectedOn("host2", ""), r.bootOn("host1", "small", "")
	r.machines["host1"].cutCable(cable.TCPOut | cable.TCPIn)
	r.write(s, "host1", "not replicated")
	// This is the lock that QEMU holds, and that an NFS server keeps for a while.
	guest, err := r.hosts["host1"].plain.Hypervisor.Inspect(t.Context(), s.ID)
	require.NoError(t, err)
	disk, err := os.OpenFile(guest.Files[0], os.O_RDWR, 0)
	require.NoError(t, err)
	require.NoError(t,
		unix.FcntlFlock(disk.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: 100, Len: 4}))
	assert.Equal(t, []string{"shared_storage", "shared_storage"}, r.planEvacuation("host1", `{}`).Each("servers", "from"))

	r.machines["host1"].cutPower()
	Until(t, "one server has left, and one waits for the lock", func() bool {
		return strings.Contains(string(r.failoverOf("host1", "evacuating").Body), "cannot open the server's disks yet") &&
			r.runsOn(plain, "host3")
	})
	assert.False(t, r.runsOn(s, "host2"))
	require.NoError(t, disk.Close())
	failover := r.failoverOf("host1", "done")
	assert.Equal(t, []string{"shared_storage", "shared_storage"}, failover.Each("servers", "from"))
	assert.Equal(t, "host3", s.Host())
	assert.Contains(t, r.writesOf(s), "not replicated")
	assert.False(t, s.Move().Has("recovery"))
	r.mendAll()
}

func TestAnAffinityGroupLeavesADeadHostTogether(t *testing.T) {
	c := newCloud(t, 3)
	c.share()
	_, together := newGroup(c.admin, `"policy": "affinity"`)
	a := c.createWithHints(c.admin, "", together)
	dead := c.builtOn(a)
	b := c.createWithHints(c.admin, "", together)
	c.builtOn(b)
	c.loseHost(dead)
	c.evacuateHost(dead, `{}`).Want(http.StatusAccepted)
	c.failoverOf(dead, "done")
	assert.Equal(t, a.Host(), b.Host())
}

func TestAHostThatAnyWitnessReachesIsNotFenced(t *testing.T) {
	t.Parallel()
	r := newRack(t, 2, failoverOn)
	r.startMinions(nil)
	s := r.protectedOn("host2", "")
	r.machines["host1"].cutCable(cable.BrokerOut | cable.BrokerIn)
	r.stops["minion-host1"]()
	assert.Equal(t, "host2 reaches it", r.isHeld("host1", "alive"))
	r.mendAll()

	// The minions have no cable, so that of host2 still answers.
	r.machines["host2"].cutCable(cable.All)
	assert.Equal(t, "its minion answers its master", r.isHeld("host2", "alive"))
	r.mendAll()

	// The one neighbour reports, and never gets the question.
	r.link.intercept.Store(new(func(body []byte, deliver func()) {
		if !bytes.Contains(body, []byte(wire.ProbeHost)) {
			deliver()
		}
	}))
	r.machines["host1"].cutPower()
	r.isHeld("host1", "no_witness")
	assert.Zero(t, r.fencesSoFar())

	// A master that is down has no say.
	r.stops["master"]()
	r.link.intercept.Store(nil)
	assert.Contains(t, r.failoverOf("host1", "done").Text("evidence"), "its minion's master did not answer")
	assert.True(t, r.runsOn(s, "host2"))
}

// F6: the management network goes down, then the conductor, and then its link to the broker.
func TestNoHostIsFencedWhileTheFaultMayBeTheNetworksOrTheControllers(t *testing.T) {
	t.Parallel()
	r := newRack(t, 4, failoverOn)
	// givesTime requires that a host is judged only a whole downTime after the fault has been mended.
	givesTime := func(host string, mend func()) {
		fences, mended := r.fencesSoFar(), time.Now()
		mend()
		began, _ := time.Parse(time.RFC3339Nano, r.failoverOf(host, "done").Text("started_at"))
		assert.GreaterOrEqual(t, began.Sub(mended), downTime*3/4, host)
		assert.Equal(t, fences+1, r.fencesSoFar())
	}
	r.machines["host1"].cutCable(cable.All)
	r.machines["host2"].cutCable(cable.All)
	assert.Contains(t, r.isHeld("host1", "too_many"), "2 of 4 hosts went silent at once")
	r.isHeld("host2", "too_many")
	assert.Regexp(t, `ferry_failover_held_hosts{cause="too_many"} [1-9]`, string(r.admin.Get("/metrics").Body))
	givesTime("host1", r.machines["host2"].mend)

	r.stops["conductor"]()
	r.machines["host2"].cutPower()
	givesTime("host2", func() {
		r.startRole(serve.Conductor)
		r.expireHeartbeat("host2")
	})

	var lost atomic.Bool
	r.link.intercept.Store(new(func(body []byte, deliver func()) {
		if !bytes.Contains(body, []byte(`"`+wire.Echo+`"`)) {
			deliver()
		} else if !lost.Swap(true) {
			r.machines["host3"].cutCable(cable.All)
		}
	}))
	r.isHeld("host3", "controller_away")
	givesTime("host3", func() { r.link.intercept.Store(nil) })
	assert.EqualValues(t, 3, r.fencesSoFar())
}

// F6: planned work. Then a fence that fails starts nothing, and is tried again.
func TestFailoverCanBeDisarmedAndNeedsAFenceThatWorks(t *testing.T) {
	t.Parallel()
	r := newRack(t, 3, failoverOn)
	s := r.protectedOn("host2", "")
	r.bootOn("host3", "small", "")
	stopping, release := r.hold("host3", "PressPowerButton")
	drain := r.startOperation("drain", "host3", `, "mode": "cold"`)
	<-stopping
	r.machines["host3"].cutCable(cable.All)

	r.arm(`{}`).Refused(http.StatusBadRequest, "armed")
	r.arm(`{"armed": false, "reason": "new switches"}`).Want(http.StatusNoContent)
	r.machines["host1"].cutCable(cable.All)
	r.isHeld("host3", "maintenance")
	assert.Regexp(t, "^admin disarmed failover at .*: new switches$", r.isHeld("host1", "disarmed"))
	assert.Equal(t, "false", r.admin.Get("/ferry/v1/failover-status").Text("status/armed"))
	found := r.runDoctor(`{}`)
	assert.Contains(t, string(found.Body), "the host is down, and is not fenced: admin disarmed")
	assert.Equal(t, "false", found.Text("agrees"))

	require.NoError(t, os.Remove(filepath.Join(r.strip.Dir, "host1.toml")))
	r.arm(`{"armed": true}`).Want(http.StatusNoContent)
	r.isHeld("host1", "no_fence")
	r.strip.Connect("host1", fencedevice.Working(func() {}, func() bool { return true }))
	assert.Contains(t, r.failoverOf("host1", "failed").Text("outcome"), "the power is still on")
	assert.True(t, r.runsOn(s, "host1"))
	assert.False(t, r.runsOn(s, "host2"))
	assert.Zero(t, r.fencesSoFar())

	// The conductor dies once the host is off, and the next one finishes the failover.
	proved, _ := r.holdStep(func(at runner.Attempt) bool { return at.Kind == "failover" && at.Step == "evacuate" })
	r.strip.Connect("host1", r.machines["host1"].plug())
	<-proved
	r.interceptConductor(&interceptor{})
	r.failoverOf("host1", "done")
	assert.True(t, r.runsOn(s, "host2"))
	assert.Zero(t, r.machines["host3"].fences.Load())
	release()
	r.mendAll()
	drain.ends("done")
}
