package simcloud_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud/vm"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt/sim"
)

func askToRetype(v Volume, kind string) Reply {
	return v.Act(JSONf(`{"os-retype": {"new_type": %s, "migration_policy": "on-demand"}}`, kind))
}

// retype returns the type that the volume has afterwards.
func (c *cloud) retype(v Volume, kind string) string {
	c.t.Helper()
	askToRetype(v, kind).Want(http.StatusAccepted)
	c.waitUntilIdle()
	return v.Show().Text("volume_type")
}

func retypeTo(kind string, first ...string) func(*cloud, Server, Volume) func() Reply {
	return func(c *cloud, s Server, v Volume) func() Reply {
		for _, action := range first {
			c.accepts(s, action)
		}
		return func() Reply { return askToRetype(v, kind) }
	}
}

var retypeScenarios = withEveryScenario([]scenario{
	volumeScenario("retype an attached volume to rbd", "local", true, retypeTo("rbd")),
	volumeScenario("retype a volume to local", "rbd", false, retypeTo("local")),
},
	volumeScenario("retype an attached volume to local", "rbd", true, retypeTo("local")),
	volumeScenario("retype a stopped server's volume to rbd", "local", true, retypeTo("rbd", Stop)),
	volumeScenario("retype a stopped server's volume to local", "rbd", true, retypeTo("local", Stop)),
	volumeScenario("retype a volume to rbd", "local", false, retypeTo("rbd")),
)

func TestARetypeKeepsTheDataAndTheAttachment(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	s := c.serverOn("host1")
	v := c.volumeBeside(s, "local")
	s.AskToAttach(v, `, "device": "/dev/vdf", "delete_on_termination": true`).Want(http.StatusOK)
	c.waitUntilIdle()
	attachment := func() string { return string(s.At("2.89").Get("servers/" + s.ID + "/os-volume_attachments").Body) }
	refused := func(reply Reply, reason string) {
		t.Helper()
		assert.Contains(t, string(reply.Want(http.StatusBadRequest).Body), reason)
	}
	// thereAndBack checks how many blocks the guest has added meanwhile.
	thereAndBack := func(added int) {
		t.Helper()
		before, written := attachment(), len(c.writtenTo(v.ID))
		for _, kind := range []string{"rbd", "local"} {
			require.Equal(t, kind, c.retype(v, kind))
			assert.Equal(t, before, attachment())
			assert.Equal(t, kind == "rbd", len(c.pool().Images()) == 1)
			c.recovers(t)
		}
		assert.Len(t, c.writtenTo(v.ID), written+added)
	}
	require.Contains(t, attachment(), "/dev/vdf")
	thereAndBack(2)
	s.Does(Pause, "PAUSED")
	thereAndBack(0)
	s.Does(Unpause, "ACTIVE")
	s.Does(Stop, "SHUTOFF")
	thereAndBack(0)
	s.Does(Start, "ACTIVE")

	refused(askToRetype(v, "local"), "it has the type local already")
	refused(v.Act(`{"os-retype": {"new_type": "rbd"}}`), "needs the migration policy on-demand")
	snapshot := v.Snapshot("kept")
	refused(askToRetype(v, "rbd"), "it has snapshots")
	v.Post("/volume/v3/types", `{"volume_type": {"name": "scratch"}}`).Want(http.StatusOK)
	assert.Equal(t, "scratch", c.retype(v, "scratch"), "within one backend the type is only a label")
	snapshot.Delete()

	// Neither a Ceph that is down nor a failed switch costs a write.
	require.NoError(t, c.pool().SetDown(true))
	askToRetype(v, "rbd").Want(http.StatusAccepted)
	assert.Contains(t, v.Becomes("in-use").Fault(), "Ceph has not answered")
	require.NoError(t, c.pool().SetDown(false))
	written := len(c.writtenTo(v.ID))
	c.hosts["host1"].fail("SwitchDisk", 1)
	assert.Equal(t, "scratch", c.retype(v, "rbd"))
	assert.Len(t, c.writtenTo(v.ID), written+1)
	c.recovers(t)

	s.Snapshot("before").Want(http.StatusAccepted)
	c.waitUntilIdle()
	refused(askToRetype(v, "rbd"), "the snapshot before of instance")
	s.Detach(v)
	thereAndBack(0)
}

func TestAHostThatDiesInASwitchLeavesTheVolumeInCephAndSaysSo(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	s := c.serverOn("host1")
	v := c.preciousIn(s, "local")
	reached, release := c.hold("host1", "SwitchDisk")
	askToRetype(v, "rbd").Want(http.StatusAccepted)
	<-reached
	assert.Contains(t, string(s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusConflict).Body),
		"is changing its type")
	c.cancels["host1"]()
	release()
	c.loseHost("host1")
	s.Post("/ferry/v1/servers/"+s.ID+"/evacuation", `{"lose_disks": true}`).Want(http.StatusAccepted)
	Until(t, "it runs elsewhere", func() bool { return s.Host() == "host2" })
	s.Settles("ACTIVE")
	assert.Equal(t, "rbd", v.Becomes("in-use").Show().Text("volume_type"))
	assert.Contains(t, v.Fault(), "may lack the guest's last writes")
	assert.Subset(t, c.writtenTo(v.ID), []string{"attach", "mirror", "boot"})
	assert.Equal(t, 1, c.pool().Blocklistings(c.volumeRow(v.ID).Image))
}

func TestAnImageIsImportedIntoCephOnce(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	fromImage := JSONf(`"size": 2, "volume_type": "rbd", "imageRef": %s`, c.image)
	imports := func() []string {
		return slices.DeleteFunc(c.pool().Images(), func(name string) bool {
			return !strings.Contains(name, "ferry-image-")
		})
	}
	for _, h := range c.hosts {
		h.fail("SnapshotImage", 1<<30)
	}
	c.admin.CreateVolume(fromImage).Becomes("error").Delete()
	assert.Empty(t, imports(), "an import that fails is deleted")
	for _, h := range c.hosts {
		h.hooks.Delete("SnapshotImage")
	}
	var volumes []Volume
	for range 6 {
		volumes = append(volumes, c.admin.CreateVolume(fromImage))
	}
	for _, v := range volumes {
		v.Becomes("available")
	}
	// Each host may have made one, if neither saw the other's in time.
	made := imports()
	assert.LessOrEqual(t, len(made), 2*len(c.hosts), "each import has one snapshot")
	c.admin.NewVolume(fromImage)
	assert.Equal(t, made, imports())
	c.recovers(t)
}

func TestABootVolumeIsRetypedUnderItsStandby(t *testing.T) {
	c := newCloud(t, 2, withCeph, "replication.interval=50ms")
	s := c.volumeBacked("local", `, "host": "host1"`)
	s.Settles("ACTIVE")
	rows := c.volumeRows(s)
	v := c.admin.VolumeByID(rows[slices.IndexFunc(rows, func(v volumedb.Volume) bool {
		return v.Disk == vm.RootDisk
	})].ID)
	c.protect(s, "host2")
	require.Equal(t, "rbd", c.retype(v, "rbd"))
	Until(t, "the standby has dropped the disk", func() bool {
		_, own := c.standbyCopy(s)
		return len(own.Tops) == 1
	})
	written, err := sim.Write(c.hosts["host1"].plain, s.ID, "in Ceph")
	require.NoError(t, err)
	require.True(t, written)
	require.Equal(t, "local", c.retype(v, "local"))
	c.replicates(s)
	has, _ := c.standbyHas(s, "in Ceph")
	assert.True(t, has)
	s.Does(MigrateLive, "ACTIVE")
	assert.Contains(t, c.writtenTo(v.ID), "in Ceph")
	c.recovers(t)
}
