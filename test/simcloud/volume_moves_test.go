package simcloud_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/ferry/ferry/test/apitest"
)

const afterTheMove = "after the move"

// prepareToKeepVolumes moves a server, whose volume then gets a write that no revert may lose.
func (c *cloud) prepareToKeepVolumes(s Server) (revert func()) {
	v := c.preciousIn(s, "local")
	c.accepts(s, ResizeTo("large"))
	c.waitUntilIdle()
	c.write(s, s.Host(), afterTheMove)
	v.Do(http.MethodPut, v.Path(), JSONf(`{"volume": {"description": %s}}`, afterTheMove)).Want(http.StatusOK)
	return func() { c.accepts(s, Revert) }
}

var keepingVolumes = scenario{"keep the volumes", func(c *cloud) func() {
	return c.prepareToKeepVolumes(c.create(c.image))
}}

func TestARevertTakesTheRootDiskBackAndNeverAVolume(t *testing.T) {
	for _, layout := range []string{"apart", "in place", "shared"} {
		t.Run(layout, func(t *testing.T) {
			c := newCloud(t, 2, withCeph,
				"resize.same_host="+map[bool]string{true: "prefer", false: "never"}[layout == "in place"])
			if layout == "shared" {
				c.share()
			}
			c.admin.NewFlavor("two disks", `"vcpus": 2, "ram": 2048, "disk": 20, "OS-FLV-EXT-DATA:ephemeral": 1`)
			s := c.serverOn("host1")
			local, rbd := c.preciousIn(s, "local"), c.preciousIn(s, "rbd")
			s.Succeeds(s.Snapshot("held"), "ACTIVE")
			s.Does(ResizeTo("two disks"), "VERIFY_RESIZE")
			c.write(s, s.Host(), afterTheMove)
			s.AskToDetach(local).Refused(http.StatusConflict, "resized")

			s.Does(Revert, "ACTIVE")
			c.hasSize(s, 1, 512, "disk_mib=1024\nearlier_writes=2")
			assert.Equal(t, []string{"host1", "reverted"}, []string{s.Host(), s.Move().Text("status")})
			assert.NotContains(t, c.writesOf(s), afterTheMove)
			for _, v := range []Volume{local, rbd} {
				assert.ElementsMatch(t, []string{"attach", "shutdown", "boot", afterTheMove, "shutdown", "boot"},
					c.writtenTo(v.ID))
			}

			s.Does(MigrateLive, "ACTIVE")
			assert.Contains(t, c.writtenTo(local.ID), "migration")
			s.Succeeds(s.RollBack("held", `{}`), "ACTIVE")
			assert.ElementsMatch(t, []string{"attach", "boot"}, c.writtenTo(local.ID), "a rollback takes it back")
			assert.Contains(t, c.writtenTo(rbd.ID), afterTheMove)

			s.Detach(local)
			c.recovers(t)
			s.Succeeds(s.RollBack("held", `{}`), "ACTIVE")
			assert.ElementsMatch(t, []string{"attach", "boot"}, c.writtenTo(local.ID), "it has left the snapshots")
			s.Attach(local)
			s.Does(Migrate, "VERIFY_RESIZE")
			s.Does(Confirm, "ACTIVE")
			assert.Len(t, c.writtenTo(local.ID), 5)
			c.recovers(t)
		})
	}
}

func TestARevertAwayFromADeadHostLosesAVolumesWritesOnlyIfItIsToldTo(t *testing.T) {
	c := newCloud(t, 2)
	s := c.serverOn("host1")
	v := c.preciousIn(s, "local")
	s.Does(Migrate, "VERIFY_RESIZE")
	c.write(s, "host2", afterTheMove)
	c.loseHost("host2")
	s.Act(Revert).Refused(http.StatusConflict, "--roll-back-volumes")
	s.Decide("revert", `{"keep_writes": true, "roll_back_volumes": true}`).Refused(http.StatusBadRequest, "both")

	s.Succeeds(s.Decide("revert", `{"roll_back_volumes": true}`), "ACTIVE")
	assert.ElementsMatch(t, []string{"attach", "shutdown", "boot"}, c.writtenTo(v.ID))
	c.reviveHost("host2")
	c.waitUntilIdle()
	assert.Contains(t, string(c.runDoctor(`{}`).Body), "quarantined")
}
