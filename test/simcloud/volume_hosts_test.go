package simcloud_test

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

func (c *cloud) volumesOn(host string) string {
	shown := c.admin.Get("/ferry/v1/hosts/" + host).Part("host")
	return cmp.Or(shown.Optional("volumes"), "0") + " and " + cmp.Or(shown.Optional("volume_snapshots"), "0")
}

func TestADrainMovesVolumesAndAHostThatHasSomeIsNotRemovedInSilence(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 3, database, withCeph)
		s, offloaded := c.serverOn("host1"), c.serverOn("host1")
		attached, detached, shelved := c.preciousIn(s, "local"), c.preciousIn(s, "local"), c.preciousIn(offloaded, "local")
		c.preciousIn(s, "rbd")
		s.Detach(detached)
		snapshot := attached.Snapshot("kept")
		offloaded.Act(`{"shelve": null}`).Want(http.StatusAccepted)
		c.waitUntilIdle()
		offloaded.Act(`{"shelveOffload": null}`)
		offloaded.Settles("SHELVED_OFFLOADED")
		large := c.admin.NewVolume(
			JSONf(`"name": "large", "size": 150, "OS-SCH-HNT:scheduler_hints": {"local_to_instance": %s}`, s.ID))
		fillers := []Volume{c.admin.NewVolume(`"size": 100`), c.admin.NewVolume(`"size": 100`)}
		c.waitUntilIdle()
		require.Equal(t, "3 and 1", c.volumesOn("host1"))

		c.postOperation("drain", "host1", "").Refused(http.StatusConflict, "volume large ("+large.ID+") on host1")
		op := c.startOperation("drain", "host1", `, "partial": true`)
		assert.Contains(t, op.ends("failed").Text("outcome"), "room for 150 GiB")
		require.Equal(t, "1 and 0", c.volumesOn("host1"))
		fillers[0].Delete()
		moves := op.control("resume").ends("done")
		var listed []string
		for i, phase := range moves.Each("moves", "phase") {
			move := moves.Part(fmt.Sprint("moves/", i))
			listed = append(listed, move.Optional("kind")+" "+move.Optional("volume_id")+move.Text("server_id")+" "+phase)
		}
		assert.ElementsMatch(t, []string{
			" " + s.ID + " moved", "volume " + detached.ID + " moved", "volume " + shelved.ID + " moved",
			"volume " + large.ID + " moved", "volume_snapshot " + snapshot.ID + " moved",
		}, listed)
		assert.Empty(t, c.files("host1"))
		for _, v := range []Volume{attached, detached, shelved, snapshot} {
			assert.Contains(t, c.writtenTo(v.ID), "attach")
		}
		c.recovers(t)

		// A destination that fails is not offered again.
		c.startOperation("restore", "host1", "").ends("done")
		large.Delete()
		fillers[1].Delete()
		offloaded.Delete()
		s.Delete()
		c.waitUntilIdle()
		for _, v := range []Volume{attached, shelved} {
			v.Delete()
		}
		snapshot = detached.Snapshot("kept")
		from := c.volumeRow(detached.ID).Host
		plan := c.planOperation("drain", from, "").Want(http.StatusOK).Part("plan")
		assert.Equal(t, []string{"volume", "volume_snapshot"}, plan.Each("moves", "kind"))
		assert.Equal(t, "1073741824", plan.Text("moves/0/bytes"))
		refuses := plan.Text("moves/0/destination")
		c.hosts[refuses].fail("Rebase", math.MaxInt64)
		c.hosts[refuses].fail("Check", math.MaxInt64)
		c.startOperation("drain", from, "").ends("done")
		last := c.volumeRow(detached.ID).Host
		require.NotContains(t, []string{from, refuses}, last)

		c.loseHost(last)
		service := "os-services/" + c.admin.Get("os-services?host="+last).Text("services/0/id")
		c.admin.Do(http.MethodDelete, service, "").
			Refused(http.StatusConflict, "volume precious ("+detached.ID+") and snapshot kept ("+snapshot.ID+")")
		c.admin.Do(http.MethodDelete, service+"?force=true", "").Want(http.StatusNoContent)
		for _, v := range []Volume{detached, snapshot} {
			assert.Contains(t, v.Becomes("error").Fault(), last+", which has been removed")
		}
		assert.Equal(t, "true", c.runDoctor(`{}`).Text("agrees"))
		c.startAgent(last)
		Until(t, "the host is back", func() bool { return c.admin.Get("/ferry/v1/hosts/"+last).Status == http.StatusOK })
		c.repairAll()
		for _, v := range []Volume{detached, snapshot} {
			assert.Contains(t, c.writtenTo(v.Becomes("available").ID), "attach")
		}
		c.recovers(t)
	})
}

func TestAnOffloadedServerCanDoWithoutAVolumeWhoseHostWasRemoved(t *testing.T) {
	c := newCloud(t, 2, "conductor.shelved_offload_time=0s")
	s := c.serverOn("host1")
	v := c.preciousIn(s, "local")
	s.Does(`{"shelve": null}`, "SHELVED_OFFLOADED")
	c.waitUntilIdle()
	c.loseHost("host1")
	service := "os-services/" + c.admin.Get("os-services?host=host1").Text("services/0/id")
	c.admin.Do(http.MethodDelete, service+"?force=true", "").Want(http.StatusNoContent)
	s.Act(`{"unshelve": null}`).Refused(http.StatusConflict, "Detach the volume")
	s.AskToDetach(v).Want(http.StatusAccepted)
	s.Does(`{"unshelve": null}`, "ACTIVE")
	c.startAgent("host1")
	Until(t, "the host is back", func() bool { return c.admin.Get("/ferry/v1/hosts/host1").Status == http.StatusOK })
	c.repairAll()
	assert.Contains(t, c.writtenTo(v.Becomes("available").ID), "attach")
}
