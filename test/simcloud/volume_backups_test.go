package simcloud_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

func TestABackupHoldsLocalVolumesAndARestoreTouchesOnlyItsOwn(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	owner := c.admin.NewTenant("owner", "member")
	s := owner.Boot("small", c.image)
	home := s.As(c.admin).Host()
	stays := s.NewVolume(`"name": "stays", "size": 2, "metadata": {"role": "data"}`)
	leaves, remote := c.preciousIn(s, "local"), c.preciousIn(s, "rbd")
	s.AskToAttach(stays, `, "delete_on_termination": true, "tag": "db"`).Want(http.StatusOK)
	stays.Becomes("in-use")
	backUp(s, "available")
	c.write(s, home, "backed up")
	backup := backUp(s, "available")
	id := backup.Text("id")
	assert.Equal(t, "true", backup.Text("incremental"))
	assert.JSONEq(t, JSONf(`{"held": [%s, %s], "left_out": [%s]}`,
		"precious ("+leaves.ID+")", "stays ("+stays.ID+")", "precious ("+remote.ID+")"), backup.Text("volumes"))

	s.Detach(leaves)
	since := c.preciousIn(s, "local")
	stays.Extend(3).Want(http.StatusAccepted)
	stays.Becomes("in-use")
	c.write(s, home, "later")
	left := c.writtenTo(leaves.ID)
	s.Succeeds(restoreBackup(owner, id, `{}`), "ACTIVE")
	assert.Contains(t, c.writtenTo(stays.ID), "backed up")
	assert.NotContains(t, c.writtenTo(stays.ID), "later")
	assert.Contains(t, c.writtenTo(since.ID), "later")
	assert.Contains(t, c.writtenTo(remote.ID), "later")
	assert.ElementsMatch(t, left, c.writtenTo(leaves.ID))
	c.recovers(t)

	// A restore elsewhere cannot take along what is not in the backup.
	c.loseHost(home)
	restoreBackup(owner, id, `{}`).Refused(http.StatusBadRequest, since.ID)
	detachByForce(since.As(c.admin))
	s.Succeeds(restoreBackup(owner, id, `{}`), "ACTIVE")
	assert.Contains(t, c.writtenTo(stays.ID), "backed up")
	assert.Equal(t, 1, c.blocklistings(remote.ID))
	c.reviveHost(home)
	c.waitUntilIdle()
	c.repairAll()
	assert.Contains(t, c.writtenTo(since.Becomes("available").ID), "later")

	stays.Act(`{"os-retype": {"new_type": "rbd", "migration_policy": "on-demand"}}`).Want(http.StatusAccepted)
	stays.Becomes("in-use")
	restoreBackup(owner, id, `{}`).Refused(http.StatusConflict, "has moved to Ceph")

	s.Delete()
	stays.Gone()
	leaves.Delete()
	c.setQuota(owner, `"volumes": 3`)
	restoreBackup(owner, id, `{"name": "again"}`).Refused(http.StatusRequestEntityTooLarge, "Quota exceeded for volumes")
	c.setQuota(owner, `"volumes": 4`)
	for _, h := range c.hosts {
		h.fail("Define", 1)
	}
	failed := restoredServer(owner, restoreBackup(owner, id, `{"name": "fails"}`))
	failed.Settles("ERROR")
	c.waitUntilIdle()
	assert.Equal(t, "2", quotaUsed(owner, "volumes"), "a restore that fails leaves no volume")

	again := restoredServer(owner, restoreBackup(owner, id, `{"name": "again"}`))
	again.Settles("ACTIVE")
	var described []string
	for _, v := range c.volumeRows(again) {
		described = append(described,
			fmt.Sprint(*v.Name, " ", v.Device, " ", v.SizeGiB, " ", v.Status, v.Metadata, v.Tag, v.DeleteOnTermination))
		assert.Contains(t, c.writtenTo(v.ID), "backed up")
		assert.NotContains(t, c.writtenTo(v.ID), "later")
	}
	assert.Equal(t, []string{"precious /dev/vdb 1 in-usemap[]false", "stays /dev/vdd 2 in-usemap[role:data]dbtrue"},
		described)
	assert.Equal(t, "true", c.runDoctor(`{}`).Text("agrees"))
	c.recovers(t)
}

func TestABackupOfAServerThatBootsFromAVolume(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	s, inCeph := c.volumeBacked("local", `, "host": "host1"`), c.volumeBacked("rbd", `, "host": "host1"`)
	c.waitUntilIdle()
	startBackup(inCeph, `{}`).Refused(http.StatusBadRequest, c.volumeRows(inCeph)[0].ID)
	data := c.preciousIn(inCeph, "local")
	ids := map[Server]string{}
	for _, server := range []Server{s, inCeph} {
		c.write(server, "host1", "backed up")
		ids[server] = backUp(server, "available").Text("id")
		c.write(server, "host1", "later")
		server.Succeeds(restoreBackup(c.admin, ids[server], `{}`), "ACTIVE")
	}
	assert.NotContains(t, c.writtenTo(data.ID), "later")
	assert.Contains(t, c.writtenTo(c.volumeRows(inCeph)[0].ID), "later")
	restoreBackup(c.admin, ids[inCeph], `{"name": "again"}`).Refused(http.StatusBadRequest, "boots from")

	again := restoredServer(c.admin, restoreBackup(c.admin, ids[s], `{"name": "again", "flavor_id": "large"}`))
	again.Settles("ACTIVE")
	for _, server := range []Server{s, again} {
		volumes := c.volumeRows(server)
		require.Len(t, volumes, 2)
		assert.Equal(t, []any{"/dev/vda", true, int64(2)},
			[]any{volumes[0].Device, volumes[0].Bootable, volumes[0].SizeGiB})
		for _, v := range volumes {
			assert.Contains(t, c.writtenTo(v.ID), "backed up")
			assert.NotContains(t, c.writtenTo(v.ID), "later")
		}
	}
	again.Does(Migrate, "VERIFY_RESIZE")
	again.Does(Confirm, "ACTIVE")
	c.recovers(t)

	c.loseHost("host1")
	evacuate(s, true).Refused(http.StatusBadRequest, "boots from the local volume")
	s.Succeeds(restoreBackup(c.admin, ids[s], `{}`), "ACTIVE")
	assert.Contains(t, c.writtenTo(c.volumeRows(s)[0].ID), "backed up")
}
