package simcloud_test

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/runner"
	. "github.com/ferry/ferry/test/apitest"
)

// blocklistings counts how often Ceph has shut the clients of a volume out.
func (c *cloud) blocklistings(id string) int { return c.pool().Blocklistings(c.volumeRow(id).Image) }

// requireBlocklistedAtStart has a host's next start of a guest fail the test unless a volume's clients are shut out.
func (c *cloud) requireBlocklistedAtStart(host string, v Volume) {
	image, before := c.volumeRow(v.ID).Image, c.blocklistings(v.ID)
	c.hosts[host].hooks.Store("Start", func() error {
		c.hosts[host].hooks.Delete("Start")
		assert.Greater(c.t, c.pool().Blocklistings(image), before, "the guest started before the old one was shut out")
		return nil
	})
}

func detachByForce(v Volume) {
	v.Act(forceDetach).Want(http.StatusAccepted)
	v.Becomes("error")
}

// findingOn returns the detail and the remedy of all that the doctor says about a volume or a server.
func (c *cloud) findingOn(id string) (text string) {
	for found, i := c.runDoctor(`{}`), 0; found.Has(fmt.Sprint("findings/", i)); i++ {
		if f := found.Part(fmt.Sprint("findings/", i)); f.Optional("volume_id") == id || f.Optional("server_id") == id {
			text += f.Text("detail") + "; " + f.Optional("remedy") + "\n"
		}
	}
	return text
}

func discard(u User, id string) Reply {
	return u.Post("/ferry/v1/doctor", JSONf(`{"discard": %s}`, id))
}

func TestAFailoverNeitherLosesNorInventsAVolume(t *testing.T) {
	c := newCloud(t, 3, withCeph, fastRounds)
	whole, behind, ahead := c.protectedOn("host2", ""), c.protectedOn("host3", ""), c.protectedOn("host3", "")
	plain, inCeph := c.serverOn("host1"), c.volumeBacked("rbd", `, "host": "host1"`)
	inCeph.Settles("ACTIVE")
	local, remote := c.preciousIn(whole, "local"), c.preciousIn(whole, "rbd")
	stranded, detached := c.preciousIn(plain, "local"), c.preciousIn(ahead, "local")
	ahead.Succeeds(ahead.Snapshot("with the volume"), "ACTIVE")
	c.write(whole, "host1", "replicated")
	c.awaitRound(whole)
	c.awaitRound(ahead)
	resume := c.stallStandbys("host3")
	late := c.preciousIn(behind, "local")
	c.write(ahead, "host1", "stalls the rounds")
	ahead.Detach(detached)
	for _, s := range []Server{behind, plain, inCeph} {
		c.write(s, "host1", "newest")
	}
	plain.Does(`{"suspend": null}`, "SUSPENDED") // No volume can be detached in this state.
	c.loseHost("host1")
	resume()

	require.NoError(t, c.pool().SetDown(true))
	evacuate(whole, false).Want(http.StatusAccepted)
	assert.Contains(t, whole.Ends().Text("failure"), "Ceph")
	require.NoError(t, c.pool().SetDown(false))
	c.requireBlocklistedAtStart("host2", remote)
	whole.Succeeds(evacuateWithoutVolumes(whole, false), "ACTIVE") // It leaves none that can come along.
	assert.Contains(t, c.writtenTo(local.ID), "replicated")

	sources := func(r Reply) map[string]string {
		from := map[string]string{}
		for i, id := range r.Each("servers", "server_id") {
			server := r.Part(fmt.Sprint("servers/", i))
			from[id] = server.Optional("from") + server.Optional("problem")
		}
		return from
	}
	assert.Equal(t, "ceph", sources(c.planEvacuation("host1", `{}`))[inCeph.ID])
	c.evacuateHost("host1", `{}`).Want(http.StatusAccepted)
	from := sources(c.failoverOf("host1", "incomplete"))
	assert.Equal(t, []string{"ceph", "standby"}, []string{from[inCeph.ID], from[ahead.ID]})
	assert.Regexp(t, "does not have the volume precious .*"+late.ID+".*--leave-volumes", from[behind.ID])
	for _, v := range c.volumeRows(inCeph) {
		assert.Contains(t, c.writtenTo(v.ID), "newest")
		assert.Equal(t, 1, c.blocklistings(v.ID))
	}
	ahead.Settles("ACTIVE")
	assert.Empty(t, c.volumeRows(ahead))
	invented, _ := filepath.Glob(filepath.Join(c.dir, "host3", "instances", ahead.ID+".*", "vol-*"))
	assert.Empty(t, invented)

	evacuate(plain, true).Refused(http.StatusBadRequest, stranded.ID)
	plain.Succeeds(evacuateWithoutVolumes(plain, true), "ACTIVE")
	behind.Succeeds(evacuateWithoutVolumes(behind, false), "ACTIVE")
	assert.Contains(t, late.Becomes("error").Fault(), "evacuated without it")
	assert.NotContains(t, c.runDoctor(`{}`).Each("findings", "kind"), "claim")
	assert.Contains(t, c.findingOn(late.ID), "repair when that host is back")

	c.reviveHost("host1")
	c.waitUntilIdle()
	assert.Empty(t, c.findingOn(inCeph.ID), "a copy with no disks is not worth a quarantine")
	assert.Contains(t, c.findingOn(whole.ID), "also to volume precious ("+local.ID)
	assert.Contains(t, c.findingOn(late.ID), "has the only data of volume")
	discard(c.admin, behind.ID).Refused(http.StatusConflict, "only data of volume")
	c.repairAll()
	for s, v := range map[Server]Volume{behind: late, plain: stranded} {
		discard(c.admin, s.ID).Want(http.StatusOK)
		c.waitUntilIdle()
		assert.Contains(t, c.writtenTo(v.Becomes("available").ID), "newest")
		s.Attach(v)
	}
	assert.Contains(t, c.writtenTo(detached.ID), "stalls the rounds")
	c.recovers(t)
	assert.Equal(t, "true", c.runDoctor(`{}`).Text("agrees"))
}

func TestVolumesOnASharedDirectoryOutliveTheirHost(t *testing.T) {
	c := newCloud(t, 2)
	c.share()
	s, busy := c.serverOn("host1"), c.serverOn("host1")
	kept, forced, idle := c.preciousIn(s, "local"), c.preciousIn(s, "local"), c.volumeBeside(s, "local")
	doomed := c.serverOn("host1")
	leaving, orphan := c.preciousIn(busy, "local"), c.preciousIn(doomed, "local")
	s.Succeeds(s.Snapshot("both"), "ACTIVE")
	c.write(s, "host1", "newest")
	c.waitUntilIdle()
	assert.Empty(t, c.runDoctor(`{}`).Each("findings", "detail"), "no volume is taken for a lost server's disks")

	// The host dies between the two halves of a detach, before the database has heard of the first.
	released, p := make(chan struct{}), &interceptor{}
	p.around.Store(new(func(ctx context.Context, at runner.Attempt, work func() error) error {
		if err := work(); err != nil || at.Step != "release_volume" || p.around.Swap(nil) == nil {
			return err
		}
		close(released)
		<-ctx.Done()
		return ctx.Err()
	}))
	c.interceptConductor(p)
	busy.AskToDetach(leaving).Want(http.StatusAccepted)
	<-released
	c.loseHost("host1")
	busy.Succeeds(evacuate(busy, false), "ACTIVE")
	assert.Contains(t, leaving.Becomes("in-use").Fault(), "evacuated")

	detachByForce(forced)
	detachByForce(orphan)
	s.Succeeds(evacuate(s, false), "ACTIVE")
	assert.Contains(t, c.writtenTo(kept.ID), "newest")
	doomed.Succeeds(evacuate(doomed, false), "ACTIVE")
	doomed.Delete()
	c.reviveHost("host1")
	c.waitUntilIdle()
	c.loseHost("host1")
	c.runDoctor(`{"repair": true}`)
	Until(t, "the volume has its data", func() bool { return forced.Show().Text("status") == "available" })
	assert.Equal(t, "host2", c.volumeRow(forced.ID).Host)
	assert.Subset(t, c.writtenTo(forced.ID), []string{"attach", "newest"})
	Until(t, "a volume outlives its server", func() bool { return orphan.Show().Text("status") == "available" })
	assert.Contains(t, c.writtenTo(orphan.ID), "attach")

	c.reviveHost("host1")
	c.recovers(t)
	s.Succeeds(s.RollBack("both", `{"discard": true}`), "ACTIVE")
	assert.Contains(t, c.writtenTo(leaving.ID), "attach")
	s.Attach(idle)
	c.waitUntilIdle()
	assert.Empty(t, c.runDoctor(`{}`).Each("findings", "detail"))
}

func TestAGuestWhoseEvacuationFailsDoesNotGetAFreedVolumeBack(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	s, next := c.serverOn("host1"), c.serverOn("host2")
	remote, local := c.preciousIn(s, "rbd"), c.preciousIn(s, "local")
	c.loseHost("host1")
	remote.Act(forceDetach).Want(http.StatusAccepted)
	next.Attach(remote.Becomes("available"))
	c.hosts["host2"].fail("CreateLayer", 1)
	evacuateWithoutVolumes(s, true).Want(http.StatusAccepted)
	Until(t, "a detach follows the evacuation", func() bool { return s.Latest().Text("action") == "detach_volume" })

	c.reviveHost("host1")
	c.waitUntilIdle()
	require.Equal(t, "host1", s.Host())
	guest, err := c.hosts["host1"].plain.Hypervisor.Inspect(t.Context(), s.ID)
	require.NoError(t, err)
	assert.Empty(t, guest.Volumes)
	assert.Contains(t, c.writtenTo(local.Becomes("available").ID), "attach")
}

func TestAGuestGoesBackFromADeadHostOnlyOnceCephHasShutItOut(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	s := c.serverOn("host1")
	v := c.preciousIn(s, "rbd")
	atStep := func(step, action string) func() {
		return func() {
			reached, release := c.holdStep(func(at runner.Attempt) bool { return at.Step == step })
			s.Act(action).Want(http.StatusAccepted)
			<-reached
			c.loseHost("host2")
			c.requireBlocklistedAtStart("host1", v)
			release()
		}
	}
	for i, goBack := range []func(){
		func() {
			s.Does(Migrate, "VERIFY_RESIZE")
			c.loseHost("host2")
			c.requireBlocklistedAtStart("host1", v)
			s.Act(Revert).Want(http.StatusAccepted)
		},
		atStep("finish_resize", Migrate),
		atStep("finish_migration", MigrateLive),
	} {
		goBack()
		s.Ends()
		require.Equal(t, []any{"ACTIVE", "host1", i + 1}, []any{s.Show().Text("status"), s.Host(), c.blocklistings(v.ID)})
		c.write(s, "host1", fmt.Sprint("back ", i))
		assert.Contains(t, c.writtenTo(v.ID), fmt.Sprint("back ", i))
		c.reviveHost("host2")
		c.awaitReports("host2")
		c.recovers(t)
	}
}

var evacuationWithCeph = scenario{"evacuate", func(c *cloud) func() {
	s := c.serverOn("host1")
	c.preciousIn(s, "rbd")
	c.loseHost("host1")
	return func() { evacuate(s, true).Want(http.StatusAccepted) }
}}

func evacuateWithoutVolumes(s Server, loseDisks bool) Reply {
	return s.Post("/ferry/v1/servers/"+s.ID+"/evacuation", JSONf(`{"lose_disks": %s, "leave_volumes": true}`, loseDisks))
}

// besideCeph is volumeScenario for a server that has a volume in Ceph too.
func besideCeph(name string, attached bool, prepare func(*cloud, Server, Volume) func() Reply) scenario {
	return volumeScenario(name, "local", attached, func(c *cloud, s Server, v Volume) func() Reply {
		c.preciousIn(s, "rbd")
		return prepare(c, s, v)
	})
}

// actingOn prepares with all the actions but the last, which is the request.
func actingOn(actions ...string) func(*cloud, Server, Volume) func() Reply {
	return func(c *cloud, s Server, _ Volume) func() Reply {
		for _, action := range actions[:len(actions)-1] {
			c.accepts(s, action)
			c.waitUntilIdle()
		}
		return func() Reply { return s.Act(actions[len(actions)-1]) }
	}
}

var withBothVolumes = []scenario{
	besideCeph("stop", true, actingOn(Stop)),
	besideCeph("resize", true, actingOn(ResizeTo("large"))),
	besideCeph("confirm", true, actingOn(ResizeTo("large"), Confirm)),
	besideCeph("live", true, actingOn(MigrateLive)),
	besideCeph("attach", false, attachElsewhere),
	besideCeph("detach", true, detachVolume),
	besideCeph("extend", true, extendVolume),
}
