package simcloud_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	. "github.com/ferry/ferry/test/apitest"
)

// usedDisk lists what the ledger charges each host, in GiB.
func (c *cloud) usedDisk() string {
	return strings.Join(c.admin.Get("os-hypervisors/detail").Each("hypervisors", "local_gb_used"), " ")
}

func resetStatus(v Volume, status string) {
	v.Act(JSONf(`{"os-reset_status": {"status": %s}}`, status)).Want(http.StatusAccepted)
}

func TestAVolumeKeepsItsDataFromGuestToGuestAndInItsCopies(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database, withCeph)
		first, second := c.serverOn("host1"), c.serverOn("host2")
		for kind, other := range map[string]string{"local": "rbd", "rbd": "local"} {
			charged := func(local string) {
				t.Helper()
				c.recovers(t)
				require.Equal(t, map[string]string{"local": local, "rbd": "1 1"}[kind], c.usedDisk())
			}
			v := c.volumeBeside(first, kind)
			require.Empty(t, c.writtenTo(v.ID))
			charged("2 1")
			require.Equal(t, "/dev/vdb", first.Attach(v))
			require.Equal(t, "attach_volume", first.Latest().Text("action"))
			charged("2 1")
			early := v.Snapshot("early")
			first.Does(Stop, "SHUTOFF")
			first.Does(Start, "ACTIVE")
			v.Extend(3).Want(http.StatusAccepted)
			require.Equal(t, "3", v.Becomes("in-use").Show().Text("size"))
			charged("5 1")
			written := []string{"attach", "shutdown", "boot"}
			whileAttached := c.admin.NewVolume(JSONf(`"source_volid": %s, "volume_type": %s`, v.ID, other))
			require.ElementsMatch(t, written, c.writtenTo(whileAttached.ID))
			whileAttached.Delete()
			first.Detach(v)
			require.Equal(t, "detach_volume", first.Latest().Text("action"))
			charged("5 1")

			second.Attach(v)
			written = append(written, "attach")
			require.ElementsMatch(t, written, c.writtenTo(v.ID))
			if kind == "local" {
				require.Equal(t, []string{"bring_volume", "attach_volume"}, second.Latest().Each("steps", "name"))
				require.NotEqual(t, "0", second.Latest().Text("steps/0/bytes_done"))
			}
			charged("2 4")
			second.Detach(v)

			// Several volumes can be made of one snapshot at once, and none depends on it.
			var restored []Volume
			for _, fields := range []string{`"size": 2`, JSONf(`"volume_type": %s`, other),
				JSONf(`"OS-SCH-HNT:scheduler_hints": {"local_to_instance": %s}`, second.ID)} {
				restored = append(restored, c.admin.CreateVolume(JSONf(`"snapshot_id": %s, `, early.ID)+fields))
			}
			c.recovers(t)
			require.Equal(t, map[string]string{"local": "host2"}[kind], c.volumeRow(restored[2].ID).Host)
			image := v.Act(`{"os-volume_upload_image": {"image_name": "saved"}}`).
				Want(http.StatusAccepted).Text("os-volume_upload_image/image_id")
			v.Becomes("available")
			v.AskToDelete("").Refused(http.StatusBadRequest, "it has snapshots (1)")
			v.Delete()
			early.Gone()
			for _, copied := range restored {
				require.Equal(t, []string{"attach"}, c.writtenTo(copied.Becomes("available").ID))
				copied.Delete()
			}
			fromImage := c.admin.NewVolume(JSONf(`"size": 3, "imageRef": %s, "volume_type": %s`, image, kind))
			require.ElementsMatch(t, written, c.writtenTo(fromImage.ID))
			require.Equal(t, "true", fromImage.Show().Text("bootable"))
			require.Equal(t, "saved", fromImage.Show().Text("volume_image_metadata/image_name"))
			fromImage.Delete()
			charged("1 1")
		}
	})
}

// together sends requests at the same moment, and returns their statuses in order.
func together(requests ...func() Reply) []int {
	statuses := make([]int, len(requests))
	var sent sync.WaitGroup
	for i, request := range requests {
		sent.Go(func() { statuses[i] = request().Status })
	}
	sent.Wait()
	return statuses
}

// An administrator can reset the status at will, so only the attachment may decide.
func TestAVolumeIsNeverAttachedTwice(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database, "bus.rpc_response_timeout=2m")
		servers := []Server{c.serverOn("host1"), c.serverOn("host2"), c.serverOn("host1")}
		v := c.volumeBeside(servers[0], "local")
		attach := func(s Server, v Volume) func() Reply { return func() Reply { return s.AskToAttach(v, "") } }
		for range 4 {
			statuses := together(attach(servers[0], v), attach(servers[1], v), attach(servers[2], v))
			require.ElementsMatch(t, []int{http.StatusOK, http.StatusBadRequest, http.StatusBadRequest}, statuses)
			winner := slices.Index(statuses, http.StatusOK)
			c.recovers(t)

			resetStatus(v, "available")
			servers[(winner+1)%3].AskToAttach(v, "").Refused(http.StatusBadRequest, "already attached")
			v.AskToDelete("").Refused(http.StatusBadRequest, "it is attached")
			v.Act(`{"os-force_delete": {}}`).Refused(http.StatusBadRequest, "it is attached")
			servers[winner].AskToDetach(v).Want(http.StatusAccepted)
			c.recovers(t)
		}
		require.Len(t, c.writtenTo(v.ID), 4)

		// Clients attach a server's volumes all at once.
		all := []Volume{v, c.volumeBeside(servers[0], "local"), c.volumeBeside(servers[1], "local")}
		require.Equal(t, []int{http.StatusOK, http.StatusOK, http.StatusOK},
			together(attach(servers[0], all[0]), attach(servers[0], all[1]), attach(servers[0], all[2])))
		c.recovers(t)
		require.ElementsMatch(t, []string{"/dev/vdb", "/dev/vdc", "/dev/vdd"},
			servers[0].Get("servers/"+servers[0].ID+"/os-volume_attachments").Each("volumeAttachments", "device"))
	})
}

func TestWhatAServerCannotDoWithAVolumeIsRefusedByName(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Create("server", "small", c.image, `, "host": "host1", "metadata": {"sim_hotplug": "greedy"}`)
	s.Settles("ACTIVE")
	v, spare := c.volumeBeside(s, "local"), c.volumeBeside(s, "local")

	s.AskToDetach(v).Refused(http.StatusNotFound, "not attached")
	s.AskToAttach(v, `, "device": "/dev/vda"`).Refused(http.StatusConflict, "/dev/vda is in use")
	s.AskToAttach(v, `, "device": "/dev/sdb"`).Refused(http.StatusBadRequest, "/dev/vdb to /dev/vdz")
	s.Does(Pause, "PAUSED")
	require.Equal(t, "/dev/vdf", s.AskToAttach(v, `, "device": "/dev/vdf"`).Text("volumeAttachment/device"))
	c.recovers(t)
	s.AskToDetach(v).Refused(http.StatusConflict, "while it is paused")
	s.Does(Unpause, "ACTIVE")

	s.AskToDetach(v).Want(http.StatusAccepted)
	c.recovers(t)
	require.Contains(t, v.Becomes("in-use").Fault(), "stays attached")
	require.Contains(t, s.Latest().Text("failure"), "stays attached")

	for _, state := range []struct{ enter, status, leave string }{
		{`{"suspend": null}`, "SUSPENDED", `{"resume": null}`}, {`{"rescue": {}}`, "RESCUE", `{"unrescue": null}`},
		{Migrate, "VERIFY_RESIZE", Confirm},
	} {
		c.accepts(s, state.enter)
		s.Settles(state.status)
		s.AskToAttach(spare, "").Refused(http.StatusConflict, state.status)
		s.AskToDetach(v).Refused(http.StatusConflict, state.status)
		require.Contains(t, v.Extend(2).Message(), state.status)
		s.Does(state.leave, "ACTIVE")
	}

	spare.Act(`{"os-update_readonly_flag": {"readonly": true}}`).Want(http.StatusAccepted)
	s.AskToAttach(spare, "").Refused(http.StatusBadRequest, "read-only")
	s.Does(Stop, "SHUTOFF")
	written := c.writtenTo(v.ID)
	s.Detach(v)
	require.ElementsMatch(t, written, c.writtenTo(v.ID))
	require.Equal(t, "/dev/vdb", s.Attach(v))
	c.recovers(t)
}

func TestAVolumeGoesWhereThereIsRoomOrIsRefusedWithNumbers(t *testing.T) {
	c := newCloud(t, 1, "compute.disk_gb=20")
	c.addHost("host2", "compute.disk_gb=30")
	c.addHost("host3", "compute.disk_gb=10")
	edge := c.admin.Post("os-aggregates", `{"aggregate": {"name": "edge", "availability_zone": "edge"}}`).
		Text("aggregate/id")
	c.admin.Post("os-aggregates/"+edge+"/action", `{"add_host": {"host": "host3"}}`).Want(http.StatusOK)
	tenant := c.admin.NewTenant("tenant", "member")

	c.admin.AskForVolume(`"size": 1, "volume_type": "rbd"`).Refused(http.StatusBadRequest, "set up for volumes in Ceph")
	c.admin.AskForVolume(`"size": 31`).Refused(http.StatusBadRequest, "The most is 30 GiB, on host2")
	require.NotContains(t, tenant.AskForVolume(`"size": 31`).Refused(http.StatusBadRequest, "31 GiB").Message(), "host2")
	c.admin.AskForVolume(`"size": 11, "availability_zone": "edge"`).Refused(http.StatusBadRequest, "none in zone edge")
	large, small := c.admin.NewVolume(`"size": 18`), c.admin.NewVolume(`"size": 2`)
	pinned := c.admin.NewVolume(`"size": 1, "availability_zone": "edge"`)
	require.Equal(t, "2 18 1", c.usedDisk())

	home, away := c.serverOn("host1"), c.serverOn("host3")
	home.AskToAttach(large, "").Refused(http.StatusConflict, "needs 18 GiB more on host1, which has 17 GiB free")
	require.Contains(t, large.AskForSnapshot("s").Message(), "needs 18 GiB more on host2, which has 12 GiB free")
	require.Contains(t, large.Extend(31).Message(), "needs 13 GiB more on host2, which has 12 GiB free")
	home.AskToAttach(pinned, "").Refused(http.StatusBadRequest, "made for the availability zone edge")
	away.Attach(small)
	require.Equal(t, "edge", small.Show().Text("availability_zone"))
	require.Contains(t, small.Extend(9).Message(), "needs 7 GiB more on host3, which has 6 GiB free")
	c.recovers(t)
	require.Equal(t, "1 18 4", c.usedDisk())

	c.setService("host1", `{"status": "disabled"}`)
	require.Equal(t, "host2", c.volumeRow(c.admin.NewVolume(`"size": 1`).ID).Host)
	require.Contains(t, large.Act(`{"os-migrate_volume": {"host": "host1"}}`).Message(), "host1 is disabled")
	require.Contains(t, pinned.Act(`{"os-migrate_volume": {"host": "host2"}}`).Message(), "availability zone edge")
	c.recovers(t)
}

func TestASourceCannotChangeWhileItIsBeingCopied(t *testing.T) {
	c := newCloud(t, 1)
	s := c.serverOn("host1")
	v := c.preciousIn(s, "local")
	s.Detach(v)
	c.waitUntilIdle()
	reached, release := c.hold("host1", "CreateLayer")
	clone := c.admin.CreateVolume(JSONf(`"source_volid": %s`, v.ID))
	<-reached
	for _, reply := range []Reply{v.AskToDelete(""), v.Extend(2), s.AskToAttach(v, "")} {
		require.Contains(t, reply.Message(), clone.ID+" is still being made from it")
	}
	clone.AskToDelete("").Refused(http.StatusBadRequest, "under way")
	release()
	require.Equal(t, []string{"attach"}, c.writtenTo(clone.Becomes("available").ID))

	c.hosts["host1"].fail("CreateLayer", 1)
	failed := c.admin.CreateVolume(JSONf(`"source_volid": %s`, v.ID)).Becomes("error")
	require.Contains(t, failed.Fault(), "could not make the volume")
	resetStatus(failed, "available")
	s.AskToAttach(failed, "").Refused(http.StatusBadRequest, "never made")
	failed.Delete()
	v.Delete()
	c.recovers(t)
}

func TestAShelvedServerGetsAndLosesVolumes(t *testing.T) {
	c := newCloud(t, 2, "conductor.shelved_offload_time=1h")
	s, other := c.serverOn("host1"), c.serverOn("host2")
	kept, passing := c.preciousIn(other, "local"), c.volumeBeside(other, "local")
	other.Detach(kept)
	s.Does(`{"shelve": null}`, "SHELVED")
	s.Attach(passing)
	c.recovers(t)
	s.Does(`{"shelveOffload": null}`, "SHELVED_OFFLOADED")
	require.Equal(t, "/dev/vdc", s.Attach(kept))
	s.Detach(passing)
	kept.Extend(2).Want(http.StatusAccepted)
	c.recovers(t)
	s.Does(`{"unshelve": null}`, "ACTIVE")
	c.recovers(t)
	require.ElementsMatch(t, []string{"attach", "boot"}, c.writtenTo(kept.Becomes("in-use").ID))
}

func TestAnOldAgentIsGivenNoVolume(t *testing.T) {
	c := newCloud(t, 0)
	c.addOldHost("old")
	s := c.serverOn("old")
	c.admin.AskForVolume(`"size": 1`).Refused(http.StatusBadRequest, "none is up, enabled and able to take it")
	c.addHost("host1")
	s.AskToAttach(c.admin.NewVolume(`"size": 1`), "").Refused(http.StatusConflict, "too old for volumes")
}

func TestTheInvariantsNoticeADamagedVolume(t *testing.T) {
	c := newCloud(t, 1, withCeph)
	s := c.serverOn("host1")
	attached, own, remote := c.preciousIn(s, "local"), c.volumeBeside(s, "local"), c.volumeBeside(s, "rbd")
	c.recovers(t)
	dir := filepath.Join(c.dir, "host1", "instances", own.ID+"."+c.volumeRow(own.ID).Copy)
	require.NoError(t, os.Rename(dir, dir+"0"))
	require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
		return errors.Join(tx.Exec("DELETE FROM claims WHERE purpose = 'volume'").Error,
			tx.Exec("DELETE FROM volumes WHERE id IN ?", []string{attached.ID, remote.ID}).Error)
	}))
	found := strings.Join(c.invariants().Check(t.Context()), "\n")
	for _, violation := range []string{
		"lost data: volume " + own.ID, "leftover: " + dir + "0", "the volumes are charged", "GiB for volumes",
		"the servers' hardware has", "has [" + attached.ID + "]", "in Ceph",
	} {
		require.Contains(t, found, violation)
	}
}
