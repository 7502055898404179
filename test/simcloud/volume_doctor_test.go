package simcloud_test

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func (c *cloud) execSQL(statement string, values ...any) {
	require.NoError(c.t, c.backends.DB.Tx(c.t.Context(), func(tx *gorm.DB) error {
		return tx.Exec(statement, values...).Error
	}))
}

// unplugBehindFerry takes a volume from a domain, as virsh would.
func (c *cloud) unplugBehindFerry(s Server, v Volume) {
	row := c.volumeRow(v.ID)
	require.NoError(c.t, c.hosts[s.Host()].plain.Hypervisor.UnplugDisk(c.t.Context(), s.ID, volume.DiskOf(&row)))
}

func TestTheDoctorChecksVolumes(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	s, other := c.serverOn("host1"), c.serverOn("host2")
	local, remote := func() Volume { return c.volumeBeside(s, "local") }, func() Volume {
		return c.volumeBeside(s, "rbd")
	}
	mislabelled, unplugged, remoteUnplugged := c.preciousIn(s,
		"local"), c.preciousIn(s, "local"), c.preciousIn(other, "rbd")
	held, orphaned, overcharged, missing, unknown := local(), local(), local(), local(), local()
	lostImage, unknownImage := remote(), remote()
	mislabelled.Snapshot("local")
	remoteUnplugged.Snapshot("rbd")
	c.waitUntilIdle()
	require.Empty(t, c.runDoctor(`{}`).Each("findings", "detail"))

	resetStatus(mislabelled, "available")
	c.unplugBehindFerry(s, unplugged)
	c.unplugBehindFerry(other, remoteUnplugged)
	c.execSQL("UPDATE volumes SET operation_id = 1, status = 'extending' WHERE id = ?", held.ID)
	c.execSQL("UPDATE volumes SET server_id = ?, status = 'reserved' WHERE id = ?", uuid.NewString(), orphaned.ID)
	c.execSQL("UPDATE claims SET disk_gib = 7 WHERE server_id = ?", overcharged.ID)
	c.execSQL(`UPDATE servers SET flavor = REPLACE(flavor, '"volume_gib":2', '"volume_gib":5') WHERE id = ?`, s.ID)
	damaged := filepath.Join(c.dir, "host1", "instances", missing.ID+"."+c.volumeRow(missing.ID).Copy, "root.qcow2")
	require.NoError(t, os.Remove(damaged))
	require.NoError(t, c.pool().Delete(t.Context(), c.volumeRow(lostImage.ID).Image))
	c.execSQL("DELETE FROM volumes WHERE id IN ?", []string{unknown.ID, unknownImage.ID})
	for id, says := range map[string]string{
		mislabelled.ID: "has the status available, but is attached", unplugged.ID: "its domain does not",
		remoteUnplugged.ID: "its domain does not", held.ID: "an operation that has ended", orphaned.ID: "which is gone",
		overcharged.ID: "is charged 7 GiB, but holds 1", s.ID: "is charged 5 GiB for its local volumes, but they hold 2",
		missing.ID: "has damaged data", lostImage.ID: "which is missing", unknown.ID: "--discard " + unknown.ID,
		unknownImage.ID: "in Ceph, which the database does not know of",
	} {
		assert.Contains(t, c.findingOn(id), says)
	}

	require.NoError(t, c.pool().SetDown(true))
	assert.Contains(t, c.runDoctor(`{}`).Each("findings", "kind"), "ceph")
	assert.Empty(t, c.findingOn(lostImage.ID), "nothing is known to be missing while Ceph is down")
	require.NoError(t, c.pool().SetDown(false))
	for range 3 {
		c.runDoctor(`{"repair": true}`)
		c.waitUntilIdle()
	}
	assert.ElementsMatch(t, []string{missing.ID, lostImage.ID, unknown.ID, unknownImage.ID},
		c.runDoctor(`{}`).Each("findings", "volume_id"))
	discard(c.admin, held.ID).Refused(http.StatusBadRequest, "unknown data")
	for _, v := range []Volume{unknown, unknownImage} {
		discard(c.admin, v.ID).Want(http.StatusOK)
	}
	missing.Delete()
	lostImage.Delete()
	c.recovers(t)
	assert.Empty(t, c.runDoctor(`{}`).Each("findings", "detail"))
}

func TestTheVolumesInADatabaseFromABackupAreBroughtLevelWithTheHosts(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database, withCeph)
		a, b := c.serverOn("host1"), c.serverOn("host2")
		detached, passedOn, grown := c.preciousIn(a, "local"), c.preciousIn(a, "local"), c.preciousIn(a, "local")
		remote, attached, moving := c.preciousIn(a, "rbd"), c.volumeBeside(a, "local"), c.preciousIn(a, "local")
		a.Detach(moving)
		c.waitUntilIdle()
		reached, release := c.holdStep(func(at runner.Attempt) bool { return at.Step == "bring_volume" })
		moving.Act(`{"os-migrate_volume": {"host": "host2"}}`).Want(http.StatusAccepted)
		<-reached
		backup := services.Dump(t, c.backends.DB, true)
		release()

		moving.Becomes("available")
		grown.Extend(2).Want(http.StatusAccepted)
		grown.Becomes("in-use")
		for _, v := range []Volume{detached, passedOn, remote} {
			a.Detach(v)
		}
		for _, v := range []Volume{passedOn, remote, attached} {
			b.Attach(v)
		}
		created, backed := c.preciousIn(a, "local"), c.volumeBacked("local", "")
		backed.Settles("ACTIVE")
		c.waitUntilIdle()
		describe := func() (all []string) {
			rows, err := db.All[volumedb.Volume](c.backends.DB.Read(t.Context()))
			require.NoError(t, err)
			for _, v := range rows {
				all = append(all, fmt.Sprint(v.ID, v.Status, v.SizeGiB, v.Location, v.ServerID, v.Disk, v.Device, v.ProjectID))
			}
			return all
		}
		before := describe()

		c.stopControllers()
		c.restore(backup)
		c.repairAll()
		assert.ElementsMatch(t, before, describe())
		for _, s := range []Server{a, b, backed} {
			s = s.As(c.admin)
			s.Does(Migrate, "VERIFY_RESIZE")
			s.Does(Confirm, "ACTIVE")
		}
		for _, v := range []Volume{detached, passedOn, grown, remote, attached, moving, created} {
			assert.Contains(t, c.writtenTo(v.ID), "attach")
		}
		c.waitUntilIdle()
		assert.Empty(t, c.runDoctor(`{}`).Each("findings", "detail"))
	})
}

var volumeRepairScenarios = []scenario{
	{"repair a domain that lacks a volume", func(c *cloud) func() {
		s := c.serverOn("host1")
		c.unplugBehindFerry(s, c.preciousIn(s, "local"))
		return func() { c.runDoctor(`{"repair": true}`) }
	}},
	{"repair a volume that was left in its server", func(c *cloud) func() {
		s := c.serverOn("host1")
		v := c.volumeRow(c.preciousIn(s, "local").ID)
		server := c.serverRow(s)
		require.NoError(c.t, c.backends.DB.Tx(c.t.Context(), func(tx *gorm.DB) error {
			return cmp.Or(volume.LeaveIn(tx, &v, server.Host, server.Copy, nil), volume.Charge(tx, &server))
		}))
		return func() { c.runDoctor(`{"repair": true}`) }
	}},
}
