package simcloud_test

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt/sim"
)

// mappings returns the part of a create request that has these block device mappings.
func mappings(each ...string) string {
	return `, "block_device_mapping_v2": [` + strings.Join(each, ", ") + "]"
}

// mapped is the mapping of a volume. more has its further keys.
func mapped(source, id, more string) string {
	return JSONf(`{"source_type": %s, "destination_type": "volume", "uuid": %s`, source, id) + more + "}"
}

func blank(volumeType, more string) string {
	return JSONf(`{"source_type": "blank", "destination_type": "volume", "volume_size": 1, "volume_type": %s`,
		volumeType) +
		more + "}"
}

const (
	boots    = `, "boot_index": 0`
	goesWith = `, "delete_on_termination": true`
)

func (c *cloud) bootImage(volumeType, more string) string {
	return mapped("image", c.image, JSONf(`, "volume_size": 2, "volume_type": %s`, volumeType)+boots+more)
}

// volumeBacked creates a server that boots from a new volume, and has a second, empty one.
func (c *cloud) volumeBacked(volumeType, more string) Server {
	return c.admin.Create("server", "small", "", mappings(c.bootImage(volumeType, ""), blank(volumeType, ""))+more)
}

func (c *cloud) volumeRows(s Server) []volumedb.Volume {
	rows, err := volumedb.OfServer(c.backends.DB.Read(c.t.Context()), s.ID)
	require.NoError(c.t, err)
	return rows
}

// blocksIn returns the most blocks that any copy of a local volume has, within its server's files or outside them.
func (c *cloud) blocksIn(v volumedb.Volume) (most int) {
	pattern := filepath.Join(c.dir, v.Host, "instances", v.ID+"."+v.Copy, "root.qcow2")
	if v.InServer() {
		pattern = filepath.Join(c.dir, "*", "instances", v.ServerID+".*", v.Disk+".*qcow2")
	}
	paths, err := filepath.Glob(pattern)
	require.NoError(c.t, err)
	require.NotEmpty(c.t, paths, pattern)
	for _, path := range paths {
		most = max(most, sim.Writes(path))
	}
	return most
}

// keepsVolumes runs what is to delete a server. Its volumes must then be available, with all that was written to them.
func (c *cloud) keepsVolumes(s Server, remove func()) {
	c.t.Helper()
	rows, written := c.volumeRows(s), map[string]int{}
	require.NotEmpty(c.t, rows)
	for _, v := range rows {
		if v.IsLocal() {
			written[v.ID] = c.blocksIn(v)
			require.Positive(c.t, written[v.ID])
		}
	}
	remove()
	for _, v := range rows {
		v = c.volumeRow(v.ID)
		require.Equal(c.t, "available", string(v.Status), "%+v", v.Fault)
		if v.IsLocal() {
			require.GreaterOrEqual(c.t, c.blocksIn(v), written[v.ID])
		}
	}
}

func (c *cloud) diskUsedOn(host string) string {
	return c.admin.Get("/ferry/v1/hosts/" + host).Text("host/disk_gib/used")
}

func (c *cloud) serverHardware(s Server) (hardware vm.Hardware) {
	found, err := serverdb.HardwareOf(c.backends.DB.Read(c.t.Context()), serverdb.Server{ID: s.ID})
	require.NoError(c.t, err)
	return found[s.ID]
}

func TestEachKeyOfAMappingIsHonouredOrRefusedByName(t *testing.T) {
	c := newCloud(t, 2)
	donor := c.volumeBacked("local", `, "host": "host2"`)
	donor.Settles("ACTIVE")
	root, data := c.volumeRows(donor)[0].ID, c.volumeRows(donor)[1].ID
	create := func(image, more string) Reply {
		return c.admin.At("2.84").Post("servers",
			JSONf(`{"server": {"name": "n", "flavorRef": "small", "imageRef": %s, "networks": "none"`, image)+more+"}}")
	}
	create("", mappings(mapped("volume", root, boots))).Refused(400, "already attached")
	donor.Delete()

	local := JSONf(`{"source_type": "image", "destination_type": "local", "uuid": %s, "boot_index": 0}`, c.image)
	for more, cause := range map[string]string{
		mappings(local, `{"source_type": "volume", "uuid": "v", "destination_type": "tape"}`): "v2.1: destination_type",
		mappings(`{"source_type": "blank", "destination_type": "local", "volume_size": 1}`):   "beyond the flavor's",
		mappings(local,
			mapped("volume", root, boots)): "two devices have the boot_index 0",
		mappings(mapped("tape", "v", "")):                                  "source_type must be",
		mappings(mapped("image", c.image, "")):                             "volume_size is required",
		mappings(mapped("volume", uuid.NewString(), "")):                   "could not be found",
		mappings(mapped("snapshot", uuid.NewString(), "")):                 "could not be found",
		mappings(mapped("volume", data, boots)):                            "is not bootable",
		mappings(mapped("volume", data, ""), mapped("volume", data, "")):   "already attached",
		mappings(mapped("volume", data, `, "volume_size": 5`)):             "has 1 GiB",
		mappings(mapped("volume", data, `, "volume_type": "local"`)):       "keeps its own",
		mappings(mapped("volume", data, "")) + `, "max_count": 2`:          "cannot share one volume",
		mappings(blank("gold", "")):                                        "gold",
		mappings(blank("local", `, "boot_index": "first"`)):                "boot_index must be",
		mappings(blank("local", `, "device_type": "cdrom"`)):               "device_type",
		mappings(blank("local", `, "guest_format": "ext4"`)):               "guest_format",
		mappings(blank("local", `, "disk_bus": "usb"`)):                    `disk_bus "usb"`,
		mappings(blank("local", `, "tag": "a/b"`)):                         "no slash",
		mappings(blank("local", `, "device_name": "/dev/tty"`)):            "/dev/vdb to /dev/vdz",
		mappings(blank("local", `, "colour": "red"`)):                      "no such field",
		mappings(slices.Repeat([]string{blank("local", "")}, 13)...):       "at most 12",
		mappings(local) + `, "block_device_mapping": [{"volume_id": "v"}]`: "cannot be given together",
	} {
		create(c.image, more).Refused(400, cause)
	}
	create("", mappings(mapped("volume", data, ""))).Refused(400, "imageRef: it is required")
	c.admin.NewFlavor("tiny", `"vcpus": 1, "ram": 128, "disk": 0`)
	create("", mappings(mapped("image", c.publicImage(`"min_ram": 1024`), `, "volume_size": 1`+boots))).
		Refused(400, "needs at least 1024")
	assert.Empty(t, c.admin.Get("servers").Each("servers", "id"))
	assert.Equal(t, "available", string(c.volumeRow(data).Status), "a refusal reserves nothing")

	snapshot := c.admin.VolumeByID(data).Snapshot("data")
	fromSnapshot := mappings(mapped("snapshot", snapshot.ID, boots+goesWith))
	create("", fromSnapshot).Refused(400, "is not bootable")
	c.admin.VolumeByID(data).Act(`{"os-set_bootable": {"bootable": true}}`).Want(http.StatusOK)
	marked := c.admin.Create("server", "small", "", `, "host": "host1"`+fromSnapshot)
	marked.Settles("ACTIVE")
	marked.Delete()
	snapshot.Delete()
	c.waitUntilIdle()

	// The host that has the volumes is the fuller one, and gets the server.
	s := c.admin.Create("server", "large", "", mappings(
		blank("local", goesWith), mapped("volume", data, `, "device_name": "vdb", "tag": "db"`),
		mapped("volume", root, `, "boot_index": "0"`)))
	s.Settles("ACTIVE")
	shown := s.Show()
	assert.Equal(t, `""`, string(shown.Part("image").Body))
	assert.Equal(t, "/dev/vda", shown.Text("OS-EXT-SRV-ATTR:root_device_name"))
	attached := s.Get("servers/" + s.ID + "/os-volume_attachments")
	assert.ElementsMatch(t, []string{"/dev/vda", "/dev/vdb", "/dev/vdc"}, attached.Each("volumeAttachments", "device"))
	assert.Equal(t, []string{"/dev/vdb", "db", "in-use"},
		[]string{c.volumeRow(data).Device, c.volumeRow(data).Tag, string(c.volumeRow(data).Status)})
	assert.Equal(t, "host2", s.Host())
	assert.Equal(t, "4", c.diskUsedOn("host2"), "the volumes count once, and the flavor's root disk not at all")
	c.doctorAgrees()
	made := c.volumeRows(s)[2].ID
	s.Delete()
	c.admin.VolumeByID(made).Gone()

	// The first form, on a host that the volumes have to be brought to.
	s = c.admin.Create("server", "small", "", JSONf(`, "host": "host1", "block_device_mapping": [
		{"device_name": "vda", "volume_id": %s}, {"device_name": "vdd", "volume_id": %s, "volume_size": ""}]`, root, data))
	s.Settles("ACTIVE")
	assert.Equal(t, "/dev/vdd", c.volumeRow(data).Device)
	assert.Equal(t, []string{"3", "0"}, []string{c.diskUsedOn("host1"), c.diskUsedOn("host2")})

	scsi := c.admin.Create("server", "tiny", "", `, "max_count": 2`+
		mappings(c.bootImage("local", `, "disk_bus": "scsi"`), blank("local", "")))
	scsi.Settles("ACTIVE")
	assert.Equal(t, "/dev/sda", scsi.Show().Text("OS-EXT-SRV-ATTR:root_device_name"))
	assert.Equal(t, "scsi", c.serverHardware(scsi).DiskBus)
	c.doctorAgrees()
}

func TestABuildThatFailsOrIsDeletedLosesNoVolume(t *testing.T) {
	c := newCloud(t, 2)
	first := c.volumeBacked("local", `, "host": "host1"`)
	first.Settles("ACTIVE")
	root := c.volumeRows(first)[0].ID
	first.Delete()
	written := c.blocksIn(c.volumeRow(root))
	isWhole := func() {
		t.Helper()
		c.doctorAgrees()
		assert.Equal(t, "available", string(c.volumeRow(root).Status))
		assert.GreaterOrEqual(t, c.blocksIn(c.volumeRow(root)), written)
	}
	boot := func(flavor, more string) Server {
		return c.admin.Create("server", flavor, "", mappings(mapped("volume", root, boots+more), blank("local", "")))
	}
	countVolumes := func() int {
		rows, err := db.All[volumedb.Volume](c.backends.DB.Read(t.Context()))
		require.NoError(t, err)
		return len(rows)
	}

	c.admin.NewFlavor("vast", `"vcpus": 1, "ram": 9999999, "disk": 1`)
	s := boot("vast", goesWith)
	s.Settles("ERROR")
	s.Delete()
	isWhole()

	c.hosts["host1"].fail("Start", 1)
	c.hosts["host2"].fail("Start", 1)
	s = boot("small", goesWith)
	s.Settles("ERROR")
	s.Delete()
	isWhole()
	assert.Equal(t, 2, countVolumes(), "the volumes that the builds made are gone")

	// V3: the boot volume of a server that is still being scheduled is released.
	reached, release := c.holdStep(func(at runner.Attempt) bool { return at.Step == operation.StepSchedule })
	s = boot("small", "")
	<-reached
	assert.Equal(t, "reserved", string(c.volumeRow(root).Status))
	s.Delete()
	release()
	isWhole()
	assert.Equal(t, 2, countVolumes())

	from := c.volumeRow(root).Host
	c.hosts[from].fail("Start", 1)
	s = boot("small", "")
	s.Settles("ACTIVE")
	assert.NotEqual(t, from, s.Host())
	assert.Greater(t, c.blocksIn(c.volumeRow(root)), written)
	c.doctorAgrees()
}

func TestVolumesSurviveADeleteInEveryState(t *testing.T) {
	c := newCloud(t, 2, "conductor.shelved_offload_time=-1s")
	boot := func() Server {
		s := c.admin.Create("server", "small", c.image,
			`, "host": "host1"`+mappings(blank("local", ""), blank("local", "")))
		s.Settles("ACTIVE")
		return s
	}
	for name, actions := range map[string][]string{
		"active": nil, "in error": {resetTo("error")}, "suspended": {Suspend}, "rescued": {Rescue},
		"shelved": {Shelve}, "offloaded": {Shelve, Offload}, "moved": {Migrate},
	} {
		t.Log(name)
		s := boot()
		for _, action := range actions {
			c.accepts(s, action)
			c.waitUntilIdle()
		}
		c.keepsVolumes(s, s.Delete)
	}
	c.doctorAgrees()

	s := boot()
	reached, release := c.holdStep(func(at runner.Attempt) bool { return at.Step == operation.StepResizeInstance })
	c.accepts(s, Migrate)
	<-reached
	c.keepsVolumes(s, s.Delete)
	release()

	s = boot()
	reached, release = c.holdStep(func(at runner.Attempt) bool { return at.Step == operation.StepFinishResize })
	c.accepts(s, Migrate)
	<-reached
	s.Do(http.MethodDelete, "servers/"+s.ID, "").Refused(409, "which copy has the newest data")
	release()
	s.Settles("VERIFY_RESIZE")
	c.loseHost("host2")
	s.Do(http.MethodDelete, "servers/"+s.ID, "").Refused(409, "evacuated or reverted first")
	c.reviveHost("host2")
	Until(t, "the host is back", func() bool { return c.admin.Get("/ferry/v1/hosts/host2").Text("host/up") == "true" })
	c.keepsVolumes(s, s.Delete)

	// A volume that has a snapshot stays, whatever its flag says.
	s = c.admin.Create("server", "small", "", mappings(c.bootImage("local", goesWith)))
	s.Settles("ACTIVE")
	c.accepts(s, `{"createImage": {"name": "image"}}`)
	s.Settles("ACTIVE")
	c.keepsVolumes(s, s.Delete)

	// A silent host keeps the volumes waiting, and the server is gone meanwhile.
	s = boot()
	c.keepsVolumes(s, func() {
		c.stops["host1"]()
		c.expireHeartbeat("host1")
		s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
		Until(t, "the server is gone", func() bool { return s.Get("servers/"+s.ID).Status == http.StatusNotFound })
		assert.Equal(t, "detaching", string(c.volumeRows(s)[0].Status))
		c.startAgent("host1")
		c.waitUntilIdle()
	})
	c.doctorAgrees()

	// A dead host's copy is quarantined if it ever returns, and the doctor recovers the volumes from it.
	s = boot()
	c.keepsVolumes(s, func() {
		id := c.volumeRows(s)[0].ID
		c.loseHost("host1")
		s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
		Until(t, "the volume says why", func() bool { return c.volumeRow(id).LeftIn != nil })
		assert.Contains(t, c.volumeRow(id).Fault.Message, "its host is dead")
		c.reviveHost("host1")
		c.waitUntilIdle()
		Until(t, "the doctor has recovered both volumes", func() bool {
			c.runDoctor(`{"repair": true}`)
			c.waitUntilIdle()
			left, err := volumedb.LeftBehind(c.backends.DB.Read(t.Context()), func(volumedb.LeftIn) bool { return true })
			return err == nil && len(left) == 0
		})
	})
}

func TestADeleteDropsNoCopyThatMayBeAVolumesLast(t *testing.T) {
	c := newCloud(t, 2, "conductor.shelved_offload_time=-1s")
	remove := func(s Server) Reply { return s.Do(http.MethodDelete, "servers/"+s.ID, "") }
	holdAt := func(step string) (<-chan struct{}, func()) {
		return c.holdStep(func(at runner.Attempt) bool { return at.Step == step })
	}
	awaitUp := func() {
		Until(t, "the host is back", func() bool { return c.admin.Get("/ferry/v1/hosts/host1").Text("host/up") == "true" })
	}

	// A volume that is being detached is kept, whatever its flag says.
	s := c.admin.Create("server", "small", c.image, `, "host": "host1"`+mappings(blank("local", goesWith)))
	s.Settles("ACTIVE")
	v := c.admin.VolumeByID(c.volumeRows(s)[0].ID)
	reached, release := holdAt(operation.StepReleaseVolume)
	s.AskToDetach(v).Want(http.StatusAccepted)
	<-reached
	c.keepsVolumes(s, s.Delete)
	release()

	s = c.serverOn("host2")
	reached, release = holdAt(operation.StepAttachVolume)
	s.AskToAttach(v, "").Want(http.StatusOK)
	<-reached
	c.keepsVolumes(s, s.Delete)
	release()
	c.doctorAgrees()

	// Only a shelved server's own host can give its volume up.
	s = c.serverOn("host1")
	s.Attach(v)
	s.Does(Shelve, "SHELVED")
	c.loseHost("host1")
	s.Act(Offload).Refused(409, "is forced down")
	s.Act(Unshelve).Refused(409, "host1 is down")
	c.reviveHost("host1")
	awaitUp()
	s.Does(Unshelve, "ACTIVE")

	// The host dies once the delete has been admitted, and leaves the standby with the last copy.
	c.protect(s, "host2")
	reached, release = holdAt(operation.StepKeepVolumes)
	remove(s).Want(http.StatusNoContent)
	<-reached
	c.loseHost("host1")
	release()
	s.Settles("ERROR")
	assert.Contains(t, s.Show().Text("fault/message"), "evacuate the server")
	remove(s).Refused(409, "evacuated or reverted first")
	s.Succeeds(s.Post("/ferry/v1/servers/"+s.ID+"/evacuation", `{"accept_lag": true}`), "ACTIVE")
	s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
	v.Becomes("available")
	assert.Contains(t, c.writtenTo(v.ID), "attach")
}

func TestAVolumeThatItsHostCannotTakeOutIsLeftInQuarantine(t *testing.T) {
	c := newCloud(t, 1)
	s := c.serverOn("host1")
	v := c.preciousIn(s, "local")
	c.hosts["host1"].fail("Kill", 3)
	s.Delete()
	assert.Contains(t, v.Becomes("error").Fault(), "left in the quarantined disks")
	c.runDoctor(`{"repair": true}`)
	c.waitUntilIdle()
	v.Becomes("available")
	assert.Contains(t, c.writtenTo(v.ID), "attach")
}

func TestADeleteOnSharedStorageKeepsTheVolumes(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database)
		c.share()
		s := c.volumeBacked("local", "")
		s.Settles("ACTIVE")
		s.Does(Shelve, "SHELVED_OFFLOADED")
		s.Does(Unshelve, "ACTIVE")
		s.Does(Migrate, "VERIFY_RESIZE")
		rows := c.volumeRows(s)
		written := c.writtenTo(rows[1].ID)
		s.Delete()
		c.doctorAgrees()
		assert.GreaterOrEqual(t, len(c.writtenTo(rows[1].ID)), len(written))
	})
}
