package e2e_test

import (
	"bytes"
	"context"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/ceph"
	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

// startCephCloud needs a plain directory, since Ceph's and QEMU's options have no quoting for some characters.
func startCephCloud(t *testing.T, flags ...string) *cloud {
	c := newCloud(t, "cloud", append([]string{"--ceph", "--hosts", "2"}, flags...)...)
	c.start()
	return c
}

// ceph runs one of Ceph's programs as its administrator.
func (c *cloud) ceph(program string, args ...string) string {
	c.t.Helper()
	return c.run(program, append([]string{"--conf", filepath.Join(c.dir, "ceph", "ceph.conf")}, args...)...)
}

// imageOf returns the image that a guest on host1 has open, or "".
func (c *cloud) imageOf(s Server) string {
	return regexp.MustCompile(`ferry/ferry-volume-\S+`).FindString(c.virsh("host1", "domblklist", s.ID))
}

// writesToVolume waits for the guest to add some records to a volume.
func writesToVolume(s Server, v Volume) guest.Volume {
	s.T.Helper()
	console := func(context.Context) (string, error) { return s.Console(), nil }
	seen, err := guest.AwaitVolume(s.T.Context(), console, v.ID, guest.LastVolume(s.Console(), v.ID).Wrote+1)
	require.NoError(s.T, err)
	return seen
}

func askToRetype(v Volume, kind string) {
	v.T.Helper()
	v.Act(JSONf(`{"os-retype": {"new_type": %s, "migration_policy": "on-demand"}}`, kind)).Want(http.StatusAccepted)
}

func retypeTo(v Volume, kind string) {
	v.T.Helper()
	askToRetype(v, kind)
	require.Equal(v.T, kind, v.Becomes("in-use").Show().Text("volume_type"), "%s",
		v.Get("/volume/v3/messages/"+v.ID).Body)
}

// recordedClient waits until the address of an image's one client is recorded, and returns it.
func (c *cloud) recordedClient(image string) (address string) {
	Until(c.t, "the guest's address is recorded", func() bool {
		address, _ = c.try("rados", "--conf", filepath.Join(c.dir, "ceph", "ceph.conf"), "--pool", "ferry", "get",
			path.Base(image)+".clients", "-")
		return address != "" && strings.Contains(c.ceph("rbd", "status", image), "watcher="+address+" ")
	})
	return address
}

// showsNoKey looks in every process's arguments, in the logs and in the definitions.
func (c *cloud) showsNoKey() {
	key := regexp.MustCompile(`key = (\S+)`).FindStringSubmatch(c.read("ceph", "ferry.keyring"))[1]
	assert.Empty(c.t, processesUsing(key))
	assert.NotContains(c.t, c.log.String(), key)
	definitions := 0
	require.NoError(c.t,
		filepath.WalkDir(filepath.Join(c.dir, "hosts"), func(path string, entry fs.DirEntry, _ error) error {
			if ext := filepath.Ext(path); entry.Type().IsRegular() && ext != ".qcow2" && ext != ".img" {
				content, _ := os.ReadFile(path) // It may have gone meanwhile.
				assert.False(c.t, bytes.Contains(content, []byte(key)), path)
				definitions += bytes.Count(content, []byte("<secret type='ceph'"))
			}
			return nil
		}))
	assert.Positive(c.t, definitions)
}

func TestVolumesOfBothTypes(t *testing.T) {
	t.Parallel()
	c := startCephCloud(t, "--set", "ceph.timeout=10s", "--set", "conductor.service_down_time=10s")
	image := c.addGuest("qcow2")
	volumesFollowTheirGuest(t, c, image, "local", "rbd")
	s := c.admin.Create("server", "small", image, `, "host": "host1"`)
	v := c.admin.NewVolume(`"size": 1, "volume_type": "rbd"`)
	s.Settles("ACTIVE")
	booted(s)

	settings := ceph.Settings(filepath.Join(c.dir, "ceph"))
	// Other checks may find problems, since these settings are not the host's own.
	checked, _ := c.try("ferry", "doctor", "host", "--config", os.DevNull, "--set", "ceph.rbd_pool="+settings.Pool,
		"--set", "ceph.rbd_ceph_conf="+settings.Conf, "--set", "ceph.rbd_keyring="+settings.Keyring,
		"--set", "libvirt.connection_uri="+c.read("run", "host1.uri"), "--set", "compute.state_path="+t.TempDir(),
		"--set", "images.url="+c.admin.URL+"/image")
	assert.Regexp(t, `ok +ceph +the pool ferry answers to client.ferry`, checked)

	// libvirtd forgets the secret when it restarts.
	before := c.read("run", "libvirtd-host1.pid")
	c.signal("libvirtd-host1", syscall.SIGKILL)
	Until(t, "libvirtd is back", func() bool { return c.read("run", "libvirtd-host1.pid") != before })
	s.Attach(v)
	first, firstImage := writesToVolume(s, v), c.imageOf(s)
	require.Contains(t, firstImage, v.ID)
	c.recordedClient(firstImage)

	retypeTo(v, "local")
	assert.Empty(t, c.imageOf(s))
	writesToVolume(s, v)
	retypeTo(v, "rbd")
	last, lastImage := writesToVolume(s, v), c.imageOf(s)
	assert.Equal(t, []any{first.Device, first.Found}, []any{last.Device, last.Found}, "the guest saw no change")
	assert.Contains(t, c.virsh("host1", "dumpxml", "--inactive", s.ID), lastImage)
	left, _ := filepath.Glob(filepath.Join(c.dir, "hosts", "host1", "state", "instances", "*", "vol-*"))
	assert.Empty(t, left)
	Until(t, "the first image is gone", func() bool { return c.ceph("rbd", "ls", "ferry") == path.Base(lastImage) })
	c.showsNoKey()

	// A move would be refused if the retypes had left the domain unlike its definition.
	s.Does(MigrateLive, "ACTIVE")
	s.Detach(v)
	s.Attach(v)
	Until(t, "the guest has the volume again", func() bool { return guest.LastVolume(s.Console(), v.ID).Found > 0 })
	again := writesToVolume(s, v)
	assert.Equal(t, first.Checksum, again.Checksum)
	assert.GreaterOrEqual(t, again.Found, last.Wrote)

	client, spare := c.recordedClient(lastImage), c.admin.NewVolume(`"size": 1, "volume_type": "rbd"`)
	c.run("ferry", "dev", "fail", "host2", "--dir", c.dir, "--how", "network")

	// While Ceph is silent, what needs it fails in time, and nothing else does.
	c.signal("ceph-mon", syscall.SIGSTOP)
	other := c.admin.Create("other", "small", image, `, "host": "host1"`)
	other.Settles("ACTIVE")
	other.AskToAttach(spare, "").Want(http.StatusOK)
	assert.Contains(t, spare.Becomes("available").Fault(), "Ceph has not answered in 10s")
	assert.Equal(t, "true", c.admin.Get("/ferry/v1/hosts/host1").Text("host/up"))
	other.Delete()
	c.signal("ceph-mon", syscall.SIGCONT)

	// A forced detach shuts out a guest that still runs.
	Until(t, "host2 is down", func() bool { return c.admin.Get("/ferry/v1/hosts/host2").Text("host/up") == "false" })
	c.run("ferry", "host", "force-down", "host2")
	v.Act(`{"os-force_detach": {}}`).Want(http.StatusAccepted)
	v.Becomes("available")
	assert.Contains(t, c.ceph("ceph", "osd", "blocklist", "ls"), client)
	assert.Contains(t, c.ceph("rbd", "status", lastImage), "Watchers: none")
	c.virsh("host2", "destroy", s.ID)
}
