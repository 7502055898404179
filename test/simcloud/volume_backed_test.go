package simcloud_test

import (
	"net/http"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

func TestAServerKeepsItsVolumesThroughAShelveARebuildAndARescue(t *testing.T) {
	c := newCloud(t, 2, "conductor.shelved_offload_time=-1s")
	s := c.admin.Create("server", "small", c.image, `, "host": "host1"`+mappings(blank("local", "")))
	s.Settles("ACTIVE")
	id, written := c.volumeRows(s)[0].ID, 0
	wasWrittenAgain := func(device string) {
		t.Helper()
		v, before := c.volumeRow(id), written
		written = c.blocksIn(v)
		require.Greater(t, written, before)
		require.Equal(t, []string{"in-use", device}, []string{string(v.Status), v.Device})
		c.doctorAgrees()
	}
	wasWrittenAgain("/dev/vdb")

	s.Does(Shelve, "SHELVED")
	s.Does(Unshelve, "ACTIVE")
	wasWrittenAgain("/dev/vdb")

	s.Does(Shelve, "SHELVED")
	s.Does(Offload, "SHELVED_OFFLOADED")
	c.doctorAgrees()
	assert.Equal(t, "host1", c.volumeRow(id).Host)
	assert.Equal(t, "1", c.diskUsedOn("host1"))
	s.As(c.admin.At("2.91")).Does(`{"unshelve": {"host": "host2"}}`, "ACTIVE")
	wasWrittenAgain("/dev/vdb")
	assert.Equal(t, []string{"0", "2"}, []string{c.diskUsedOn("host1"), c.diskUsedOn("host2")})

	s.Rescues("")
	s.Does(Unrescue, "ACTIVE")
	wasWrittenAgain("/dev/vdb")
	s.Does(RebuildFrom(c.image, ""), "ACTIVE")
	wasWrittenAgain("/dev/vdb")
	s.Does(RebuildFrom(c.publicImage(`"hw_disk_bus": "scsi"`), ""), "ACTIVE")
	wasWrittenAgain("/dev/sdb")
}

func TestTheLifeOfAServerThatBootsFromAVolume(t *testing.T) {
	c := newCloud(t, 2, "conductor.shelved_offload_time=-1s", withCeph)
	other := c.publicImage(`"os_distro": "other"`)
	for _, kind := range []string{"rbd", "local"} {
		s := c.volumeBacked(kind, "")
		s.Settles("ACTIVE")
		rows := c.volumeRows(s)
		root := rows[0].ID
		// writes is what the guest found on its root disk when it last started.
		writes := func() int {
			count, err := strconv.Atoi(earlierWrites(s))
			require.NoError(t, err)
			return count
		}
		keepsRoot := func(action, status string) {
			t.Helper()
			before := writes()
			s.Does(action, status)
			require.Greater(t, writes(), before, "%s on %s", action, kind)
		}
		first := writes()

		keepsRoot(ResizeTo("large"), "VERIFY_RESIZE")
		s.Does(Confirm, "ACTIVE")
		assert.Equal(t, map[string]string{"local": "3", "rbd": "0"}[kind], c.diskUsedOn(s.Host()))

		before, images := writes(), len(c.admin.Get("/image/v2/images").Each("images", "id"))
		s.Does(Shelve, "SHELVED_OFFLOADED")
		assert.Len(t, c.admin.Get("/image/v2/images").Each("images", "id"), images)
		c.doctorAgrees()
		s.Does(Unshelve, "ACTIVE")
		assert.Greater(t, writes(), before)

		s.Act(Rescue).Refused(400, "microversion 2.87")
		s.As(c.admin.At("2.87")).Rescues("")
		keepsRoot(Unrescue, "ACTIVE")

		s.Act(RebuildFrom(other, "")).Refused(400, "different image")
		keepsRoot(RebuildFrom(c.image, ""), "ACTIVE")
		reimaging, before := s.As(c.admin.At("2.93")), writes()
		c.hosts[s.Host()].fail("Start", 1)
		c.accepts(reimaging, RebuildFrom(other, ""))
		assert.Equal(t, "undone", s.Settles("ACTIVE").Text("state"))
		assert.Greater(t, writes(), before)
		assert.Equal(t, c.image, c.volumeRow(root).ImageMetadata["image_id"])
		reimaging.Does(RebuildFrom(other, ""), "ACTIVE")
		assert.Equal(t, first, writes())
		assert.Equal(t, other, c.volumeRow(root).ImageMetadata["image_id"])
		assert.Equal(t, rows[0].AttachmentID, c.volumeRow(root).AttachmentID)
		c.doctorAgrees()

		s.Act(`{"createBackup": {"name": "b", "backup_type": "daily", "rotation": 1}}`).Refused(400, "volume-backed")
		image := s.Act(`{"createImage": {"name": "of volumes"}}`).Want(http.StatusAccepted).Text("image_id")
		s.Settles("ACTIVE")
		shown := c.admin.Get("/image/v2/images/" + image)
		assert.Equal(t, []string{"active", "0", "other"},
			[]string{shown.Text("status"), shown.Text("size"), shown.Text("os_distro")})
		c.admin.Get("/image/v2/images/" + image + "/file").Want(http.StatusNoContent)
		s.Act(RebuildFrom(image, "")).Refused(400, "no disk of its own")
		if kind == "rbd" {
			reimaging.Act(RebuildFrom(other, "")).Refused(409, "it has snapshots")
		}
		// Clients add the image as the local boot disk by themselves.
		twin := c.admin.Create("twin", "small", image,
			mappings(JSONf(`{"source_type": "image", "destination_type": "local", "uuid": %s, "boot_index": 0}`, image)))
		twin.Settles("ACTIVE")
		assert.Equal(t, strconv.Itoa(first+1), earlierWrites(twin))
		copies := c.volumeRows(twin)
		require.Len(t, copies, 2)
		assert.Contains(t, shown.Text("block_device_mapping"), copies[1].SnapshotID)
		assert.Equal(t, []string{"root", other, kind},
			[]string{copies[0].Disk, copies[0].ImageMetadata["image_id"], string(copies[0].Backend)})
		c.keepsVolumes(twin, twin.Delete)
		c.keepsVolumes(s, s.Delete)
		c.doctorAgrees()
	}
}

func TestAVolumeInCephIsFreeOnlyOnceNoGuestCanHaveIt(t *testing.T) {
	c := newCloud(t, 2, withCeph)
	c.admin.Create("importer", "small", "", `, "host": "host2"`+mappings(c.bootImage("rbd", ""))).Settles("ACTIVE")
	s := c.admin.Create("server", "small", "",
		`, "host": "host1"`+mappings(c.bootImage("rbd", ""), blank("rbd", goesWith)))
	s.Settles("ACTIVE")
	bases, err := filepath.Glob(filepath.Join(c.dir, "host1", "bases", "*.img"))
	require.NoError(t, err)
	assert.Empty(t, bases, "an image that Ceph has is not downloaded")

	var blocklisted atomic.Int64
	c.hosts["host2"].hooks.Store("Blocklist", func() error { blocklisted.Add(1); return nil })
	rows := c.volumeRows(s)
	c.stops["host1"]()
	c.expireHeartbeat("host1")
	s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
	Until(t, "the server is gone", func() bool { return s.Get("servers/"+s.ID).Status == http.StatusNotFound })
	assert.Len(t, c.volumeRows(s), 2, "the guest still runs")

	c.loseHost("host1")
	c.admin.VolumeByID(rows[1].ID).Gone()
	assert.Equal(t, "available", string(c.volumeRow(rows[0].ID).Status))
	assert.EqualValues(t, 2, blocklisted.Load())
	c.reviveHost("host1")
	c.doctorAgrees()
}
