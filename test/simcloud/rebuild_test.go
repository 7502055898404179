package simcloud_test

import (
	"crypto/rand"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/operation"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/sim"
)

// earlierWrites is how many blocks the simulated guest found on its root disk at its last boot.
func earlierWrites(s Server) string {
	return regexp.MustCompile(`earlier_writes=(\d+)`).FindStringSubmatch(s.Console())[1]
}

// ownFile is the one file on the server's host whose name matches the pattern.
func (c *cloud) ownFile(s Server, pattern string) string {
	c.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(c.dir, s.As(c.admin).Host(), "instances", s.ID+".*", pattern))
	require.Len(c.t, paths, 1)
	return paths[0]
}

func (c *cloud) writeEphemeral(s Server) {
	file := virt.File{Path: c.ownFile(s, "ephemeral.qcow2")}
	disk, err := c.hosts["host1"].plain.Disks.WriteDisk(c.t.Context(), file)
	require.NoError(c.t, err)
	_, err = disk.WriteAt([]byte("scratch"), 5<<16)
	require.NoError(c.t, errors.Join(err, disk.Close()))
}

func (c *cloud) ephemeralWrites(s Server) int { return sim.Writes(c.ownFile(s, "ephemeral.qcow2")) }

func (c *cloud) publicImage(properties string) string {
	id, reply := c.admin.Upload(`{"disk_format": "raw", "visibility": "public", `+properties+"}", []byte(rand.Text()))
	reply.Want(http.StatusNoContent)
	return id
}

func (c *cloud) doctorAgrees() {
	c.t.Helper()
	c.recovers(c.t)
	found := c.runDoctor(`{}`)
	require.Equal(c.t, "true", found.Text("agrees"), "%s", found.Body)
}

func TestARebuildReplacesTheDisksOrLeavesAllAsItWas(t *testing.T) {
	c := newCloud(t, 1)
	c.admin.NewFlavor("scratch", `"vcpus": 1, "ram": 512, "disk": 1, "OS-FLV-EXT-DATA:ephemeral": 1`)
	owner, other := c.admin.NewTenant("owner", "member").At("2.93"), c.publicImage(`"hw_disk_bus": "scsi"`)
	owner.Post("os-keypairs", `{"keypair": {"name": "key", "public_key": "ssh-ed25519 `+
		`AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"}}`).Want(http.StatusCreated)
	s := Server{User: owner, ID: owner.Post("servers", JSONf(`{"server": {"name": "old", "flavorRef": "scratch",
		"imageRef": %s, "networks": "auto", "metadata": {"a": "b"}, "user_data": "b2xk"}}`, c.image)).
		Want(http.StatusAccepted).Text("server/id")}
	s.Settles("ACTIVE")
	c.writeEphemeral(s)
	before := s.Show()

	for body, cause := range map[string]string{
		RebuildFrom(uuid.NewString(), ""):                              "No image found",
		RebuildFrom(c.publicImage(`"min_ram": 1024`), ""):              "needs at least 1024",
		RebuildFrom(c.publicImage(`"hw_numa_nodes": "2"`), ""):         "hw_numa_nodes",
		RebuildFrom(c.publicImage(`"hw_architecture": "aarch64"`), ""): "",
		RebuildFrom(other, `, "key_name": "missing"`):                  "missing",
		RebuildFrom(other, `, "hostname": "no.dots"`):                  "hostname",
		RebuildFrom(other, `, "user_data": "!"`):                       "user_data",
		RebuildFrom(other, `, "trusted_image_certificates": ["cert"]`): "signed images",
		`{"rebuild": {}}`: "imageRef",
	} {
		s.Act(body).Refused(http.StatusBadRequest, cause)
	}
	s.As(owner.At("2.53")).Act(RebuildFrom(other, `, "key_name": "key"`)).Refused(http.StatusBadRequest, "2.54")
	s.As(c.admin.NewTenant("stranger", "member")).Act(RebuildFrom(other, "")).Want(http.StatusNotFound)

	changes := `, "name": "new", "metadata": {"c": "d"}, "key_name": "key", "user_data": null, "hostname": "fresh",
		"description": "again", "adminPass": "hunter2", "preserve_ephemeral": true`
	c.hosts["host1"].fail("Start", 1)
	s.Act(RebuildFrom(other, changes)).Want(http.StatusAccepted)
	assert.Equal(t, "undone", s.Settles("ACTIVE").Text("state"))
	for _, field := range []string{"name", "image/id", "metadata", "key_name"} {
		assert.Equal(t, before.Text(field), s.Show().Text(field), "a rebuild that fails leaves the old record")
	}
	assert.Equal(t, []any{"2", 1}, []any{earlierWrites(s), c.ephemeralWrites(s)})

	reply := s.Act(RebuildFrom(other, changes))
	s.Succeeds(reply, "ACTIVE")
	for field, want := range map[string]string{
		"name": "new", "image/id": other, "metadata/c": "d", "key_name": "key", "description": "again",
		"OS-EXT-SRV-ATTR:hostname": "fresh", "addresses": before.Text("addresses"),
	} {
		assert.Equal(t, []string{want, want}, []string{reply.Text("server/" + field), s.Show().Text(field)}, field)
	}
	assert.Equal(t, []string{"REBUILD", "hunter2", "null"},
		[]string{reply.Text("server/status"), reply.Text("server/adminPass"), reply.Text("server/user_data")})
	assert.False(t, s.Show().Has("metadata/a"))
	assert.Equal(t, []any{"0", 1}, []any{earlierWrites(s), c.ephemeralWrites(s)})
	secret, err := db.Exists[operationdb.Operation](c.backends.DB.Read(t.Context()).Where("data LIKE '%hunter2%'"))
	assert.False(t, secret || err != nil, "the history keeps no password")

	// A host that is disabled keeps its servers, so it rebuilds them from an image that asks for nothing new.
	s.Does(Stop, "SHUTOFF")
	c.setService("host1", `{"status": "disabled"}`)
	old := s.As(owner.At("2.1")).Act(RebuildFrom(other, ""))
	s.Succeeds(old, "SHUTOFF")
	c.setService("host1", `{"status": "enabled"}`)
	assert.NotContains(t, string(old.Body), "key_name")
	assert.Equal(t, []any{0, "key"}, []any{c.ephemeralWrites(s), s.Show().Text("key_name")})

	// A server whose files are gone has a way out.
	require.NoError(t, os.RemoveAll(filepath.Dir(c.ownFile(s, "root.qcow2"))))
	s.As(c.admin).Act(`{"os-resetState": {"state": "error"}}`).Want(http.StatusAccepted)
	reply = s.As(c.admin.At("2.75")).Act(RebuildFrom(c.image, ""))
	s.Succeeds(reply, "ACTIVE")
	assert.NotContains(t, string(reply.Body), "OS-EXT-SRV-ATTR:user_data")
	assert.False(t, s.Show().Has("fault"))
	s.Does(Pause, "PAUSED")
	s.Act(RebuildFrom(c.image, "")).Refused(http.StatusConflict, "PAUSED")
	c.doctorAgrees()
}

func TestARescuedServerKeepsItsDisksAndItsRescueImage(t *testing.T) {
	c := newCloud(t, 2, "compute.unused_base_age=1ms")
	s := c.bootOn("host1", "small", "")
	rescue := func(image string) Reply { return s.Act(JSONf(`{"rescue": {"rescue_image_ref": %s}}`, image)) }
	s.Act(Unrescue).Refused(http.StatusConflict, "ACTIVE")
	for properties, cause := range map[string]string{
		`"hw_rescue_device": "floppy"`:                           "hw_rescue_device",
		`"hw_rescue_device": "cdrom", "hw_rescue_bus": "virtio"`: "cannot carry",
		`"hw_firmware_type": "uefi"`:                             "other firmware",
	} {
		rescue(c.publicImage(properties)).Refused(http.StatusBadRequest, cause)
	}

	// The base of a deleted server goes, and shows that the rescue's has been through an eviction too.
	passing := c.admin.Create("passing", "small", c.publicImage(`"name": "passing"`), `, "host": "host1"`)
	passing.Settles("ACTIVE")
	s.Rescues(c.publicImage(`"hw_rescue_bus": "usb"`))
	passing.Delete()
	bases := func() int {
		found, _ := filepath.Glob(filepath.Join(c.dir, "host1", "bases", "*.img"))
		return len(found)
	}
	Until(t, "the unused base is evicted", func() bool { return bases() < 3 })
	assert.Equal(t, 2, bases())
	c.ownFile(s, "rescue.1-1.img")
	c.doctorAgrees()
	for _, action := range []string{
		Migrate, MigrateLive, ResizeTo("large"), HardReboot, Stop, Pause, Shelve, Rescue, RebuildFrom(c.image, ""),
	} {
		s.Act(action).Refused(http.StatusConflict, "RESCUE")
	}

	c.powerOff("host1")
	c.startAgent("host1")
	Until(t, "the guest is started again", func() bool { return s.Latest().Text("action") == "start" })
	s.Settles("RESCUE")
	s.Does(Unrescue, "ACTIVE")
	assert.Equal(t, "5", earlierWrites(s), "what was written to its own disk during the rescue stays")
	c.doctorAgrees()

	s.Rescues("")
	c.loseHost("host1")
	s.Act(Unrescue).Refused(http.StatusConflict, "forced down")
	s.Succeeds(evacuate(s, true), "ACTIVE")
	c.reviveHost("host1")
	c.recovers(t)
}

func TestAShelvedServerHoldsNoHostAndLosesNothing(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 3, database)
		c.newAggregate("east", `"availability_zone": "east"`, "host3")
		c.admin.NewFlavor("scratch", `"vcpus": 1, "ram": 512, "disk": 1, "OS-FLV-EXT-DATA:ephemeral": 1`)
		owner := c.admin.NewTenant("owner", "member").At("2.91")
		c.setService("host3", `{"status": "disabled"}`)
		s := Server{User: owner, ID: owner.Post("servers",
			JSONf(`{"server": {"name": "db", "flavorRef": "scratch", "imageRef": %s, "networks": "auto"}}`, c.image)).
			Want(http.StatusAccepted).Text("server/id")}
		s.Settles("ACTIVE")
		c.setService("host3", `{"status": "enabled"}`)
		asAdmin, addresses := s.As(c.admin.At("2.91")), s.Show().Text("addresses")
		own := func(field string) []string {
			return owner.Get("/image/v2/images?visibility=private").Each("images", field)
		}
		unshelve := func(s Server, args string) Reply { return s.Act(`{"unshelve": {` + args + "}}") }
		c.writeEphemeral(s)

		s.Act(Unshelve).Refused(http.StatusConflict, "ACTIVE")
		s.Does(Suspend, "SUSPENDED")
		asAdmin.Does(Shelve, "SHELVED_OFFLOADED")
		c.doctorAgrees()
		c.isOnlyOn(s, "", false)
		assert.ElementsMatch(t, []string{"db-shelved", "db-shelved-ephemeral"}, own("name"))
		assert.Equal(t, []string{addresses, "1"},
			[]string{s.Show().Text("addresses"), owner.Get("limits").Text("limits/absolute/totalInstancesUsed")})
		for _, id := range own("id") {
			owner.With("Content-Type: application/openstack-images-v2.1-json-patch").Do(http.MethodPatch,
				"/image/v2/images/"+id, `[{"op": "replace", "path": "/protected", "value": false}]`).Want(http.StatusOK)
			owner.Do(http.MethodDelete, "/image/v2/images/"+id, "").Refused(http.StatusConflict, s.ID)
		}
		for _, action := range []string{Shelve, Offload, Start, HardReboot, Migrate, Rescue, RebuildFrom(c.image, "")} {
			asAdmin.Act(action).Refused(http.StatusConflict, "SHELVED_OFFLOADED")
		}

		// It stays in its zone, although its owner asked for none.
		c.setService("host1", `{"status": "disabled"}`)
		c.setService("host2", `{"status": "disabled"}`)
		s.Act(Unshelve).Refused(http.StatusBadRequest, "No valid host")
		unshelve(s, `"host": "host3"`).Want(http.StatusForbidden)
		unshelve(s, `"availability_zone": "moon"`).Refused(http.StatusBadRequest, "moon")
		unshelve(s.As(owner.At("2.76")), `"availability_zone": "east"`).Refused(http.StatusBadRequest, "2.77")
		unshelve(s.As(owner.At("2.90")), `"availability_zone": null`).Refused(http.StatusBadRequest, "2.91")
		s.Succeeds(unshelve(s, `"availability_zone": "east"`), "ACTIVE")
		assert.Equal(t, []any{"host3", "3", 1, c.image, addresses}, []any{
			asAdmin.Host(), earlierWrites(s), c.ephemeralWrites(s), s.Show().Text("image/id"), s.Show().Text("addresses"),
		}, "the suspended guest resumed and shut down, and its owner can undo an administrator's shelve")
		assert.Empty(t, own("id"))

		// Its base has left the catalogue meanwhile, so the shelved image takes that place.
		c.setService("host1", `{"status": "enabled"}`)
		s.Does(Shelve, "SHELVED_OFFLOADED")
		c.forgetImage(c.image)
		unshelve(asAdmin, `"host": "host1"`).Refused(http.StatusConflict, "zone east")
		asAdmin.Succeeds(unshelve(asAdmin, `"host": "host1", "availability_zone": null`), "ACTIVE")
		assert.Equal(t, []string{"host1", "5"}, []string{asAdmin.Host(), earlierWrites(s)})
		c.doctorAgrees()

		s.Does(Shelve, "SHELVED_OFFLOADED")
		s.Delete()
		assert.Empty(t, own("id"))
		c.doctorAgrees()
	})
}

func TestAServerThatIsShelvedOnItsHostHasAWayOut(t *testing.T) {
	c := newCloud(t, 2, "conductor.shelved_offload_time=-1s")
	s, offloaded, halfway := c.bootOn("host1", "small",
		""), c.bootOn("host1", "small", ""), c.bootOn("host1", "small", "")
	s.Does(Pause, "PAUSED")
	c.hosts["host1"].fail("Unpause", 1)
	s.Act(Shelve).Want(http.StatusAccepted)
	assert.Equal(t, "undone", s.Settles("PAUSED").Text("state"))
	s.Does(Shelve, "SHELVED")
	c.doctorAgrees()
	s.As(c.admin.At("2.91")).Act(`{"unshelve": {"host": "host2"}}`).Refused(http.StatusConflict, "Offload it first")
	s.Does(Unshelve, "ACTIVE")
	assert.Equal(t, "host1", s.Host())

	s.Does(Shelve, "SHELVED")
	offloaded.Does(Shelve, "SHELVED")
	reached, release := c.holdStep(func(at runner.Attempt) bool { return at.Step == operation.StepSetAside })
	defer release()
	halfway.Act(RebuildFrom(c.image, "")).Want(http.StatusAccepted)
	<-reached
	c.loseHost("host1")
	evacuate(s, true).Refused(http.StatusConflict, "An unshelve")
	s.Does(Unshelve, "ACTIVE")
	assert.Equal(t, []string{"host2", "4"}, []string{s.Host(), earlierWrites(s)})
	offloaded.Does(Offload, "SHELVED_OFFLOADED")
	halfway.Succeeds(evacuate(halfway, true), "ACTIVE")
	release()
	c.reviveHost("host1")
	c.recovers(t)
	assert.Equal(t, []string{"quarantine"}, c.runDoctor(`{}`).Each("findings", "kind"), "only the evacuated disk is left")
}

func TestADatabaseFromBeforeARebuildARescueAndAnUnshelveIsRepaired(t *testing.T) {
	c := newCloud(t, 1, "conductor.shelved_offload_time=100ms")
	rebuilt, rescued, unshelved := c.bootOn("host1", "small",
		""), c.bootOn("host1", "small", ""), c.bootOn("host1", "small", "")
	other := c.publicImage(`"name": "other"`)
	unshelved.Act(Shelve).Want(http.StatusAccepted)
	Until(t, "its offload is due", func() bool { return unshelved.Show().Text("status") == "SHELVED_OFFLOADED" })
	c.waitUntilIdle()
	backup := services.Dump(t, c.backends.DB, true)
	rebuilt.Does(RebuildFrom(other, ""), "ACTIVE")
	rescued.Rescues("")
	unshelved.Does(Unshelve, "ACTIVE")
	c.stopControllers()
	c.restore(backup)
	c.repairAll()

	assert.Equal(t, other, rebuilt.As(c.admin).Show().Text("image/id"))
	assert.Equal(t, "ACTIVE", unshelved.As(c.admin).Show().Text("status"))
	assert.Empty(t, c.admin.Get("/image/v2/images?visibility=private").Each("images", "id"))
	rescued.As(c.admin).Does(Unrescue, "ACTIVE")
}

func TestARestoreOverAServerUndoesARebuildEvenWithoutItsHost(t *testing.T) {
	c := newCloud(t, 2, "resize.same_host=prefer")
	c.admin.NewFlavor("scratch", `"vcpus": 1, "ram": 512, "disk": 2, "OS-FLV-EXT-DATA:ephemeral": 1`)
	s, other := c.bootOn("host1", "small", ""), c.publicImage(`"hw_firmware_type": "uefi"`)
	s.Does(Reboot, "ACTIVE")
	backup := backUp(s, "available").Text("id")
	s.Does(ResizeTo("scratch"), "VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")
	restoresOn := func(host string) {
		t.Helper()
		assert.Equal(t, "restoreBackup", s.Succeeds(restoreBackup(c.admin, backup, `{}`), "ACTIVE").Text("action"))
		assert.Equal(t, []string{host, c.image, "3"}, []string{s.Host(), s.Show().Text("image/id"), earlierWrites(s)})
		assert.Contains(t, s.Console(), "disk_mib=2048", "it keeps its flavor")
		hardware, err := serverdb.HardwareOf(c.backends.DB.Read(t.Context()), serverdb.Server{ID: s.ID})
		require.NoError(t, err)
		assert.False(t, hardware[s.ID].UEFI, "it has the backup's firmware")
	}
	s.Does(RebuildFrom(other, ""), "ACTIVE")
	restoresOn("host1")
	c.doctorAgrees()

	s.Does(RebuildFrom(other, ""), "ACTIVE")
	s.Succeeds(snapshotNamed("kept")(s), "ACTIVE")
	for _, refused := range []Reply{s.Act(RebuildFrom(other, "")), s.Act(Shelve), restoreBackup(c.admin, backup, `{}`)} {
		refused.Refused(http.StatusConflict, "kept")
	}
	s.Rescues("")
	s.Does(Unrescue, "ACTIVE")
	c.doctorAgrees()
	c.loseHost("host1")
	restoresOn("host2")
	c.reviveHost("host1")
	c.recovers(t)
	assert.Equal(t, []string{"quarantine"}, c.runDoctor(`{}`).Each("findings", "kind"), "the dead host's disk is kept")
}

func TestOnASharedDirectoryAnEvacuationEndsARescueOrAShelveAndKeepsTheDisk(t *testing.T) {
	c := newCloud(t, 2)
	c.share()
	s := c.bootOn("host2", "small", "")
	s.Does(RebuildFrom(c.image, ""), "ACTIVE")
	s.Does(MigrateTo("host1"), "VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")
	s.Does(Shelve, "SHELVED_OFFLOADED")
	s.Succeeds(s.As(c.admin.At("2.91")).Act(`{"unshelve": {"host": "host1"}}`), "ACTIVE")
	s.Rescues("")
	c.doctorAgrees()
	c.loseHost("host1")
	s.Succeeds(evacuate(s, false), "ACTIVE")
	assert.Equal(t, []string{"host2", "7"}, []string{s.Host(), earlierWrites(s)})
	c.reviveHost("host1")
	c.doctorAgrees()

	reached, release := c.holdStep(func(at runner.Attempt) bool { return at.Step == operation.StepSaveDisks })
	s.Act(Shelve).Want(http.StatusAccepted)
	<-reached
	c.loseHost("host2")
	s.Succeeds(evacuate(s, false), "ACTIVE")
	release()
	assert.Equal(t, []string{"host1", "9"}, []string{s.Host(), earlierWrites(s)})
	c.reviveHost("host2")
	c.doctorAgrees()
}
