package simcloud_test

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/wire"
	. "github.com/ferry/ferry/test/apitest"
)

// F1 and F2 of the standby copies: both copies gain writes, and a stale copy is offered.
func TestAStandbyStartsWithAllThatItHeldAndTheOldCopyKeepsTheRest(t *testing.T) {
	t.Parallel()
	r := newRack(t, 3, "failover.max_lag=1s")
	owner := r.admin.NewTenant("owner", "member")
	s := owner.Boot("small", r.image)
	admin, home := s.As(r.admin), s.As(r.admin).Host()
	other := map[bool]string{true: "host2", false: "host1"}[home == "host1"]
	r.protect(admin, other)
	for _, name := range []string{"kept", "deleted"} {
		s.Succeeds(s.Snapshot(name), "ACTIVE")
	}
	r.write(s, home, "replicated")
	before := time.Now()
	r.awaitRound(s)

	// The host goes on reporting while its standby falls behind.
	r.machines[home].cutCable(cable.TCPOut | cable.TCPIn)
	s.Succeeds(s.DeleteSnapshot("deleted"), "ACTIVE")
	s.Succeeds(s.Snapshot("late"), "ACTIVE")
	after := time.Now()
	r.write(s, home, "too late")
	Until(t, "the standby is stale", func() bool { return r.hostRow(home).ReportedAt.Sub(after) > 1100*time.Millisecond })
	r.evacuateHost(home, `{}`).Refused(http.StatusConflict, "ferry host drain")
	r.machines[home].cutCable(cable.All)

	assert.Contains(t, r.planEvacuation(home, `{}`).Text("servers/0/problem"), "only with --accept-lag")
	Until(t, "the heartbeat has expired", func() bool { return !r.hostRow(home).Alive })
	plan := r.planEvacuation(home, `{"accept_lag": true}`)
	assert.Equal(t, []string{"true", "standby", other, `["late"]`}, []string{
		plan.Text("fence"), plan.Text("servers/0/from"), plan.Text("servers/0/destination"),
		plan.Text("servers/0/recovery/lost_snapshots"),
	})
	assert.True(t, r.runsOn(s, home), "a plan changes nothing")
	evacuate(admin, false).Refused(http.StatusBadRequest, "has not been forced down")

	r.evacuateHost(home, `{}`).Want(http.StatusAccepted)
	assert.Contains(t, r.failoverOf(home, "incomplete").Text("servers/0/problem"), "more than failover.max_lag (1s)")
	assert.False(t, r.runsOn(s, home) || r.runsOn(s, other))
	assert.Contains(t, string(r.runDoctor(`{}`).Body), "the server waits on a dead host")
	admin.Post("/ferry/v1/servers/"+s.ID+"/evacuation", `{"accept_lag": true, "lose_disks": true}`).
		Refused(http.StatusBadRequest, "accept_lag")

	// The host comes back while the standby is being started. Its reboot must not start the old copy.
	starting, release := r.hold(other, "Start")
	r.evacuateHost(home, `{"accept_lag": true}`).Want(http.StatusAccepted)
	<-starting
	r.hosts[home].hooks.Store("Start", func() error { t.Error("the old copy was started"); return nil })
	r.machines[home].mend()
	r.awaitReports(home)
	release()
	r.mendAll()
	assert.EqualValues(t, 1, r.fencesSoFar(), "the proof serves the second evacuation too")
	assert.Equal(t, other, admin.Host())
	assert.Contains(t, r.writesOf(s), "replicated")
	assert.NotContains(t, r.writesOf(s), "too late")
	assert.Contains(t, r.writesLeftOn(s, home), "too late")
	assert.Equal(t, []string{"kept"}, s.Snapshots().Each("snapshots", "name"))
	assert.Equal(t, "evacuated", r.failoverOf(home, "incomplete").Text("servers/0/state"))

	move, history := s.Move(), s.Get("/ferry/v1/servers/"+s.ID+"/operations").Part("operations/0")
	assert.WithinRange(t, instantOf(move), before, after)
	assert.Equal(t, instantOf(plan.Part("servers/0")), instantOf(move))
	assert.Equal(t, instantOf(move), instantOf(history))
	assert.Equal(t, `["late"]`, move.Text("recovery/lost_snapshots"))
	assert.NotContains(t, string(move.Body), home)
	action := s.At("2.84").Get("servers/" + s.ID + "/os-instance-actions/" + history.Text("request_id"))
	assert.Contains(t, action.Text("instanceAction/events/0/details"), instantOf(move).UTC().Format(time.TimeOnly))

	r.awaitRound(s) // It is protected again.
	assert.Contains(t, r.runDoctor(`{}`).Each("findings", "kind"), "quarantine")
	s.Succeeds(s.RollBack("kept", `{"discard": true}`), "ACTIVE")
	assert.NotContains(t, r.writesOf(s), "replicated")
}

// awaitReports returns once a host has reported often enough for its guests' power states to have been reconciled.
func (c *cloud) awaitReports(host string) {
	for range 3 {
		last := c.hostRow(host).ReportedAt
		Until(c.t, host+" reports", func() bool { return c.hostRow(host).ReportedAt.After(last) })
	}
}

// F2 and F5: no standby is fit to start, and the old host comes back.
func TestAStandbyThatIsUnfitNeverStartsAndTheOldCopyRunsAgain(t *testing.T) {
	t.Parallel()
	r := newRack(t, 3)
	rebased, unreachable := r.protectedOn("host2", ""), r.protectedOn("host3", "")
	partial, plain := r.bootOn("host1", "small", ""), r.bootOn("host1", "small", "")
	r.machines["host1"].cutCable(cable.TCPOut | cable.TCPIn)
	postProtect(partial, "host2").Want(http.StatusAccepted)
	Until(t, "the standby is begun", func() bool { return r.standbyRow(partial).Present })
	r.write(plain, "host1", "before the cut")
	r.machines["host1"].cutPower()
	r.machines["host3"].cutPower()
	Until(t, "both are down", func() bool { return !r.hostRow("host1").Alive && !r.hostRow("host3").Alive })
	require.NoError(t, r.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
		return tx.Exec(`UPDATE standbys SET base = '{"sha256": "other"}' WHERE server_id = ?`, rebased.ID).Error
	}))

	require.NoError(t, os.Remove(filepath.Join(r.strip.Dir, "host1.toml")))
	r.evacuateHost("host1", `{}`).Refused(http.StatusConflict, "ferry host force-down host1")
	r.evacuateHost("host9", `{}`).Want(http.StatusNotFound)
	r.setService("host1", `{"forced_down": true}`)
	r.evacuateHost("host1", `{"accept_lag": true}`).Want(http.StatusAccepted)
	failover := r.failoverOf("host1", "incomplete")
	for s, why := range map[string]string{
		rebased.ID: "of another base", partial.ID: "is not whole", unreachable.ID: "standby is on host3",
		plain.ID: "--lose-disks",
	} {
		assert.Contains(t, failover.Each("servers", "problem")[slices.Index(failover.Each("servers", "server_id"), s)], why)
	}
	assert.Zero(t, r.moveCount())

	// The host comes back between the plan of an evacuation and its admission.
	r.machines["host3"].mend()
	r.awaitReports("host3")
	planned, admit := make(chan struct{}), make(chan struct{})
	arrived := sync.OnceFunc(func() { close(planned) })
	r.link.intercept.Store(new(func(body []byte, deliver func()) {
		if bytes.Contains(body, []byte(wire.DescribeStandby)) {
			arrived()
			<-admit
		}
		deliver()
	}))
	go func() {
		defer close(admit)
		<-planned
		r.machines["host1"].mend()
		assert.Eventually(t, func() bool { return r.runsOn(unreachable, "host1") }, time.Minute, 10*time.Millisecond)
	}()
	assert.Contains(t, []int{http.StatusBadRequest, http.StatusConflict}, evacuate(unreachable, false).Status)
	<-admit
	r.link.intercept.Store(nil)
	r.setService("host1", `{"forced_down": false}`)
	r.mendAll()
	for _, s := range []Server{rebased, unreachable, partial, plain} {
		assert.True(t, r.runsOn(s, "host1"))
	}
	assert.Contains(t, r.writesOf(plain), "before the cut")
	assert.Zero(t, r.moveCount())
}

func TestAStandbyStartsInTheMiddleOfAnyOperation(t *testing.T) {
	t.Parallel()
	r := newRack(t, 3)
	p := &interceptor{}
	r.interceptConductor(p)
	// The guest's host dies just before or just after a step. The standby is on host2.
	for _, c := range []struct {
		action, step string
		after        bool
	}{
		{MigrateTo("host2"), "precopy", false},
		{MigrateTo("host2"), "resize_instance", false},
		{MigrateTo("host2"), "resize_instance", true},
		{MigrateTo("host3"), "precopy", true},
		{MigrateLiveTo("host2"), "live_precopy", true},
		{HardReboot, "", false},
	} {
		s := r.protectedOn("host2", "")
		r.write(s, "host1", "replicated")
		r.awaitRound(s)
		dead := make(chan struct{})
		p.around.Store(new(func(ctx context.Context, at runner.Attempt, work func() error) error {
			if at.Subject != s.ID || cmp.Or(c.step, at.Step) != at.Step || p.around.Swap(nil) == nil {
				return work()
			}
			if c.after {
				assert.NoError(t, work())
			}
			r.machines["host1"].cutPower()
			close(dead)
			<-ctx.Done()
			return ctx.Err()
		}))
		r.accepts(s, c.action)
		<-dead
		r.expireHeartbeat("host1")
		r.evacuateHost("host1", `{}`).Want(http.StatusAccepted)
		assert.Equal(t, "standby", r.failoverOf("host1", "done").Text("servers/0/from"), "%v", c)
		assert.True(t, r.runsOn(s, "host2"), "%v", c)
		r.mendAll()
		assert.Contains(t, r.writesOf(s), "replicated", "%v", c)
		r.awaitRound(s)
		s.Delete()
	}
}

// promotion is a scenario of the tests of every step.
var promotion = scenario{"evacuate", func(c *cloud) func() {
	s := c.protectedOn("host2", "")
	c.loseHost("host1")
	return func() { evacuate(s, false).Want(http.StatusAccepted) }
}}

// hostEvacuation reaches the steps of a failover.
var hostEvacuation = scenario{"evacuate", func(c *cloud) func() {
	c.protectedOn("host2", "")
	c.loseHost("host1")
	return func() { c.evacuateHost("host1", `{}`).Want(http.StatusAccepted) }
}}
