package simcloud_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/runner"
	. "github.com/ferry/ferry/test/apitest"
)

func TestAMoveToTheStandbysHostSwapsTheRoles(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 1, database, fastRounds)
		// host2 has room for the server only once, and host3 weighs more.
		c.addHost("host2", "compute.disk_gb=20")
		c.addHost("host3")
		s := c.bootOn("host1", "large", "")
		c.protect(s, "host2")
		writes := []string{c.replicates(s)}
		swapped := func(guest, standby string) {
			t.Helper()
			require.Equal(t, guest, s.Host())
			require.True(t, c.standbyRow(s).Swapped)
			c.awaitStandby(s, standby)
			writes = append(writes, c.replicates(s))
			for _, text := range writes {
				Until(t, "the standby has each write", func() bool {
					has, _ := c.standbyHas(s, text)
					return has
				})
			}
			c.recovers(t)
		}
		moves := func(action, status string) {
			t.Helper()
			s.Does(action, status)
			require.Equal(t, "true", s.Move().Text("from_standby"), "%s", s.Move().Body)
		}

		c.hosts["host2"].fail("Start", 1)
		s.Act(Migrate).Want(http.StatusAccepted)
		assert.Equal(t, "undone", s.Settles("ACTIVE").Text("state"))
		// The failed start has spoilt the standby, but its record says so only at its host's next report.
		c.awaitStandby(s, "host2")
		writes = append(writes, c.replicates(s))
		c.awaitStandby(s, "host2")
		c.recovers(t)

		moves(Migrate, "VERIFY_RESIZE")
		assert.Equal(t, "2048 2048 0", c.usedRAM())
		assert.Contains(t, c.standbyOf(s).Text("problem"), "waits for the decision")
		c.recovers(t)
		s.Does(Confirm, "ACTIVE")
		swapped("host2", "host1")
		assert.False(t, c.standbyOf(s).Has("resync"), "the swap needs no whole read")
		assert.Equal(t, "2048 2048 0", c.usedRAM())

		moves(MigrateLive, "ACTIVE")
		swapped("host1", "host2")
		moves(Migrate, "VERIFY_RESIZE")
		s.Does(Revert, "ACTIVE")
		swapped("host1", "host2")
		moves(Migrate, "VERIFY_RESIZE")
		s.Succeeds(s.Decide("revert", keepWrites), "ACTIVE")
		swapped("host1", "host2")

		// A move to a third host leaves the standby where it is, and shuts the old copy out.
		before := c.standbyRow(s)
		s.Does(MigrateLiveTo("host3"), "ACTIVE")
		assert.Equal(t, "its standby is on another host", s.Move().Text("why_whole"))
		c.replicates(s)
		after := c.standbyRow(s)
		assert.Equal(t, before.Copy, after.Copy)
		assert.NotEqual(t, before.Ticket(before.Admits), after.Ticket(after.Admits))
		c.recovers(t)
		assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
	})
}

func TestAResizeTakesItsStandbyAlong(t *testing.T) {
	c := newCloud(t, 1, fastRounds)
	c.addHost("host2", "compute.disk_gb=10")
	c.addHost("host3")
	s := c.bootOn("host1", "small", "")
	c.protect(s, "host2")

	// host2 is too small for the new size, and host1 is needed for a revert.
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	assert.Equal(t, "host3", s.Host())
	c.awaitStandbyProblem(s, "cannot take the server at its new size")
	s.Does(Confirm, "ACTIVE")
	c.awaitStandby(s, "host1")
	c.recovers(t)

	c.admin.NewFlavor("larger", `"vcpus": 2, "ram": 4096, "disk": 30`)
	s.Succeeds(s.ResizeLive("larger", ""), "VERIFY_RESIZE")
	assert.Equal(t, "true", s.Move().Text("from_standby"))
	s.Does(Confirm, "ACTIVE")
	c.awaitStandby(s, "host3")
	c.replicates(s)
	c.recovers(t)
	assert.Equal(t, "4096 0 4096", c.usedRAM())
}

func TestADrainMovesStandbysOffAndAMaintenanceKeepsThem(t *testing.T) {
	c := newCloud(t, 2, fastRounds)
	s := c.bootOn("host1", "small", "")
	c.protect(s, "host2")

	// No other host can take the standby, so it stays on the drained one.
	c.startOperation("drain", "host1", "").ends("done")
	assert.Equal(t, "true", s.Move().Text("from_standby"))
	assert.Contains(t, c.standbyOf(s).Text("problem"), "is on a host that is drained, and cannot be replaced")
	c.startOperation("restore", "host1", "").ends("done")
	Until(t, "the standby may stay", func() bool { return !c.standbyOf(s).Has("problem") })

	c.addHost("host3")
	c.enableFleet(map[string]string{"patch": "true"})
	first := c.standbyRow(s).Copy
	c.startOperation("maintain", "host1", `, "script": "patch"`).ends("done")
	c.replicates(s)
	assert.Equal(t, first, c.standbyRow(s).Copy)

	c.startOperation("drain", "host2", `, "mode": "live"`).ends("done")
	assert.Equal(t, "host1", s.Host())
	assert.Empty(t, c.files("host2"))
	c.awaitStandby(s, "host3")
	c.recovers(t)
}

// standbyScenario is requestScenario for a server on host1 with a whole standby on host2.
func standbyScenario(name string, requests ...func(Server) Reply) scenario {
	return scenario{name, func(c *cloud) func() {
		s := c.bootOn("host1", "small", "")
		c.protect(s, "host2")
		for _, request := range requests[:len(requests)-1] {
			request(s).Want(http.StatusAccepted)
			c.waitUntilIdle()
		}
		return func() {
			reply := requests[len(requests)-1](s)
			require.Less(c.t, reply.Status, 300, "%s", reply.Body)
		}
	}}
}

func acting(action string) func(Server) Reply { return func(s Server) Reply { return s.Act(action) } }

var standbyScenarios = withEveryScenario([]scenario{standbyScenario("verify a standby", verifyStandby)},
	standbyScenario("migrate to the standby", acting(Migrate)),
	standbyScenario("confirm on the standby", acting(Migrate), acting(Confirm)),
	standbyScenario("revert from the standby", acting(Migrate), acting(Revert)),
	standbyScenario("live to the standby", acting(MigrateLive)),
)

func TestAMoveToTheStandbyIsUndoneAtEachStep(t *testing.T) {
	c, faults := newCloud(t, 2, fastRounds, "log.level=error"), &interceptor{}
	c.interceptConductor(faults)
	s := c.bootOn("host1", "small", "")
	c.protect(s, "host2")
	for action, steps := range map[string][]string{
		Migrate:     {"check_source", "prep_resize", "precopy", "resize_instance"},
		MigrateLive: {"prep_resize", "live_precopy"},
	} {
		for _, step := range steps {
			faults.around.Store(new(func(_ context.Context, at runner.Attempt, work func() error) error {
				if err := work(); err != nil || at.Step != step || at.Undoing {
					return err
				}
				return errInjected
			}))
			before := c.standbyRow(s).Copy
			s.Act(action).Want(http.StatusAccepted)
			assert.Equal(t, "undone", s.Settles("ACTIVE").Text("state"), step)
			assert.Equal(t, "whole", c.standbyOf(s).Text("state"), step)
			assert.Equal(t, before, c.standbyRow(s).Copy, step)
			c.recovers(t)
		}
	}
	faults.around.Store(nil)
	c.replicates(s)
	s.Does(Migrate, "VERIFY_RESIZE")
	assert.Equal(t, "true", s.Move().Text("from_standby"))
}

func TestAStandbyIsMadeAnewOnASharedDirectoryAndInAnotherZone(t *testing.T) {
	c := newCloud(t, 4, fastRounds, "scheduler.enabled_filters=ComputeFilter") // The zone holds without its filter.
	c.share()
	c.newAggregate("far", `"availability_zone": "far"`, "host3", "host4")
	s := c.bootOn("host1", "small", "")
	postProtect(s, "host3").Refused(http.StatusBadRequest, "is in zone far, not nova")
	c.protect(s, "host2")
	s.Does(MigrateTo("host2"), "VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")
	c.awaitStandby(s, "host1")
	assert.False(t, c.standbyRow(s).Swapped)
	c.replicates(s)
	c.recovers(t)
	assert.Equal(t, "[]", c.runDoctor(`{"repair": true}`).Text("findings"))

	s.Does(MigrateLiveTo("host3"), "ACTIVE")
	c.awaitStandby(s, "host4")
	c.recovers(t)
}
