//go:build soak

package e2e_test

import (
	"bytes"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

func qemuOf(t *testing.T, s Server) int {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte("\x00-uuid\x00"+s.ID)) {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			require.NoError(t, err)
			return pid
		}
	}
	require.FailNow(t, "the guest has no QEMU")
	return 0
}

func TestAGuestFromCephIsShutOutLongAfterItWasCutOff(t *testing.T) {
	c := startCephCloud(t, "--set", "conductor.service_down_time=10s")
	root := c.admin.NewVolume(JSONf(`"size": 1, "volume_type": "rbd", "imageRef": %s`, c.addGuest("qcow2")))
	s := c.admin.Create("server", "small", "", JSONf(`, "host": "host2", "block_device_mapping_v2": [`+
		`{"boot_index": 0, "source_type": "volume", "destination_type": "volume", "uuid": %s}]`, root.ID))
	s.Settles("ACTIVE")
	first := booted(s)
	s.Does(MigrateTo("host1"), "VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")
	assert.Equal(t, "0", c.admin.Get("/ferry/v1/moves").Text("moves/0/bytes_sent"))
	assert.Equal(t, first.Checksum, booted(s).Checksum)

	retypeTo(root, "local")
	retypeTo(root, "rbd")

	c.stop()
	c.start()
	s = s.As(c.admin)
	Until(t, "the guest is started again", func() bool { return s.Latest().Text("action") == "start" })
	s.Settles("ACTIVE")
	assert.Equal(t, 3, booted(s).Boot, "Ceph has kept the disk through a restart of the cloud")

	// A paused guest gives the lock to whoever asks, so in the end only the record has its address.
	image := c.imageOf(s)
	client, qemu := c.recordedClient(image), qemuOf(t, s)
	c.virsh("host1", "suspend", s.ID)
	announced := guest.LastWrite(s.Console())
	c.run("qemu-io", "-f", "raw", "-c", "write -z 1023M 4k",
		"rbd:"+image+":conf="+filepath.Join(c.dir, "ceph", "ceph.conf"))
	require.Empty(t, c.ceph("rbd", "lock", "ls", image))
	c.run("ferry", "dev", "fail", "host1", "--dir", c.dir, "--how", "network")
	require.NoError(t, syscall.Kill(qemu, syscall.SIGSTOP))
	defer func() { _ = syscall.Kill(qemu, syscall.SIGCONT) }()
	Until(t, "Ceph forgets the client", func() bool {
		return strings.Contains(c.ceph("rbd", "status", image), "Watchers: none")
	})
	c.run("ferry", "host", "force-down", "host1")
	c.run("ferry", "server", "evacuate", s.ID)
	assert.Contains(t, c.ceph("ceph", "osd", "blocklist", "ls"), client)
	moved := booted(s)
	assert.Equal(t, first.Checksum, moved.Checksum)
	assert.GreaterOrEqual(t, moved.Writes, announced)

	require.NoError(t, syscall.Kill(qemu, syscall.SIGCONT))
	c.virsh("host1", "resume", s.ID)
	Until(t, "Ceph refuses the old guest", func() bool {
		_, err := c.try("virsh", "-c", c.read("run", "host1.uri"), "domblkerror", s.ID)
		return err != nil && strings.Contains(err.Error(), "Cannot send after transport endpoint shutdown")
	})
	c.run("ferry", "dev", "mend", "host1", "--dir", c.dir)
	Until(t, "its host has ended it", func() bool { return len(qemusOf(s)) == 1 })
	s.Does(Stop, "SHUTOFF")
	s.Does(Start, "ACTIVE")
	assert.Equal(t, moved.Boot+1, booted(s).Boot)
}

func TestRetypesLoseNoWriteWhileLibvirtdAndQEMUAreKilled(t *testing.T) {
	c := startCephCloud(t)
	s := c.admin.Create("server", "small", c.addGuest("qcow2"), `, "host": "host1"`)
	v := &written{Volume: c.admin.NewVolume(`"size": 1, "volume_type": "rbd"`)}
	s.Settles("ACTIVE")
	s.Attach(v.Volume)
	v.isFoundBy(s)
	other := map[string]string{"local": "rbd", "rbd": "local"}
	const rounds = 32
	retyped := 0
	for round := range rounds {
		from := v.Show().Text("volume_type")
		askToRetype(v.Volume, other[from])
		// Half of the blows fall in the switch, and the others anywhere before it.
		if round%4 < 2 {
			Until(t, "the switch has begun, or the retype is undone", func() bool {
				latest := s.Latest()
				return latest.Text("state") == "undone" || slices.Contains(latest.Each("steps", "name"), "switch_volume")
			})
			time.Sleep(rand.N(30 * time.Millisecond))
		} else {
			time.Sleep(rand.N(250 * time.Millisecond))
		}
		killsGuest := round >= rounds-4
		if killsGuest {
			require.NoError(t, syscall.Kill(qemuOf(t, s), syscall.SIGKILL))
		} else {
			c.killLibvirtd(s)
		}
		now := v.Becomes("in-use").Show().Text("volume_type")
		if now != from {
			retyped++
		}
		// libvirt may come back without the guest, whose QEMU is then left paused.
		if !killsGuest && c.virsh("host1", "domstate", s.ID) == "shut off" {
			t.Logf("round %d: libvirt has forgotten the guest; its log ends with:\n%s",
				round, c.run("tail", "-n", "8", filepath.Join(c.dir, "hosts", "host1", "libvirtd.log")))
			if killsGuest = true; len(qemusOf(s)) > 0 {
				require.NoError(t, syscall.Kill(qemuOf(t, s), syscall.SIGKILL))
			}
		}
		diagnosis, _ := c.try("ferry", "doctor") // It fails if libvirt has lost track of the disk.
		unnoticed := strings.Contains(diagnosis, "libvirt has lost track")
		t.Logf("round %d: from %s to %s; unnoticed by libvirt: %t", round, from, now, unnoticed)
		if unnoticed {
			v.goesOn(s)
			s.Does(Stop, "SHUTOFF")
		}
		if killsGuest || unnoticed {
			v.last.Wrote = guest.LastVolume(s.Console(), v.ID).Wrote
			Until(t, "the server is SHUTOFF", func() bool { return s.Show().Text("status") == "SHUTOFF" })
			s.Does(Start, "ACTIVE")
			v.isFoundBy(s)
		}
		v.goesOn(s)
		assert.Equal(t, now == "rbd", c.imageOf(s) != "", "the database names what the guest writes to")
	}
	assert.Greater(t, retyped, rounds/4)
	s.Does(Stop, "SHUTOFF")
	v.last.Wrote = guest.LastVolume(s.Console(), v.ID).Wrote
	for range 2 {
		retypeTo(v.Volume, other[v.Show().Text("volume_type")])
	}
	s.Does(Start, "ACTIVE")
	v.isFoundBy(s)
	c.run("ferry", "doctor")
}

func TestAnImageComesBackFromCephThroughEveryKindOfCopy(t *testing.T) {
	c := startCephCloud(t)
	content, original := make([]byte, 9<<20+512), filepath.Join(t.TempDir(), "original")
	_, _ = rand.NewChaCha8([32]byte{}).Read(content[1<<20:])
	require.NoError(t, os.WriteFile(original, content, 0o600))
	fromImage := JSONf(`"size": 1, "volume_type": "rbd", "imageRef": %s`, c.admin.NewImage("raw", content))
	first := c.admin.NewVolume(fromImage)
	began := time.Now()
	second := c.admin.NewVolume(fromImage)
	t.Logf("a volume of an image that has been imported took %s", time.Since(began))
	assert.Equal(t, 1, strings.Count(c.ceph("rbd", "ls", "ferry"), "ferry-image-"))

	restored := c.admin.NewVolume(JSONf(`"size": 2, "snapshot_id": %s`, first.Snapshot("kept").ID))
	clone := c.admin.NewVolume(JSONf(`"source_volid": %s`, restored.ID))
	for _, v := range []Volume{first, second, restored} {
		v.Delete()
	}
	clone.Extend(3).Want(http.StatusAccepted)
	for _, kind := range []string{"local", "rbd"} {
		askToRetype(clone.Becomes("available"), kind)
		require.Equal(t, kind, clone.Becomes("available").Show().Text("volume_type"))
	}
	saved := clone.Act(`{"os-volume_upload_image": {"image_name": "saved", "disk_format": "qcow2"}}`).
		Want(http.StatusAccepted).Text("os-volume_upload_image/image_id")
	clone.Becomes("available").Delete()
	back := filepath.Join(t.TempDir(), "back")
	require.NoError(t, os.WriteFile(back, c.admin.Get("/image/v2/images/"+saved+"/file").Want(http.StatusOK).Body, 0o600))
	c.run("qemu-img", "compare", "-f", "raw", "-F", "qcow2", original, back)

	Until(t, "only the import is left", func() bool { return !strings.Contains(c.ceph("rbd", "ls", "ferry"), "volume") })
	assert.Empty(t, c.ceph("rbd", "trash", "ls", "--all", "ferry"))
	c.run("ferry", "doctor")
}
