package e2e_test

import (
	"bytes"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

func TestARealGuestIsRescuedShelvedAndRebuilt(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2")
	image := c.addGuest("qcow2")
	// On q35 the rescue disk needs a port that the pinned platform lacks.
	c.admin.With("Content-Type: application/openstack-images-v2.1-json-patch").Do(http.MethodPatch,
		"/image/v2/images/"+image, `[{"op": "add", "path": "/hw_machine_type", "value": "q35"}]`).Want(http.StatusOK)
	c.admin.NewFlavor("scratch", `"vcpus": 1, "ram": 128, "disk": 1, "OS-FLV-EXT-DATA:ephemeral": 1`)
	c.admin.Post("flavors/scratch/os-extra_specs", `{"extra_specs": {"hw:tpm_version": "2.0"}}`).Want(http.StatusOK)
	s := c.admin.Create("server", "scratch", image, `, "host": "host1"`)
	s.Settles("ACTIVE")
	first, resets := booted(s), tpmResets(s)
	s.Does(Stop, "SHUTOFF")
	written, definition := c.lastWriteOn("host1", s), c.virsh("host1", "dumpxml", s.ID)
	c.run("qemu-io", "-f", "qcow2", "-c", "write -P 7 900M 1M", c.disk("host1", s, "vdb"))
	keepsEphemeral := func() {
		c.run("qemu-io", "-r", "-U", "-f", "qcow2", "-c", "read -P 7 900M 1M", c.disk("host2", s, "vdb"))
	}

	// The guest mounts its first disk, so a first boot shows that the rescue disk has taken that place.
	c.run("ferry", "server", "rescue", s.ID)
	rescued := booted(s)
	assert.Equal(t, []int{first.Boot, 0}, []int{rescued.Boot, rescued.Writes})
	assert.Equal(t, "root.qcow2", filepath.Base(c.disk("host1", s, "vdb")))
	c.run("ferry", "doctor")
	c.run("ferry", "server", "unrescue", s.ID)
	back := booted(s)
	assert.Equal(t, []any{first.Boot + 1, first.Checksum}, []any{back.Boot, back.Checksum})
	assert.GreaterOrEqual(t, back.Writes, written)
	assert.Equal(t, definition, c.virsh("host1", "dumpxml", "--inactive", s.ID), "the rescue leaves no trace")

	written = guest.LastWrite(s.Console())
	c.run("ferry", "server", "shelve", s.ID)
	c.run("ferry", "server", "unshelve", s.ID, "--host", "host2")
	back = booted(s)
	assert.Equal(t, []any{first.Boot + 2, first.Checksum, resets + 3}, []any{back.Boot, back.Checksum, tpmResets(s)})
	assert.GreaterOrEqual(t, back.Writes, written)
	keepsEphemeral()
	c.runsOnOneOverlay("host2", s)
	assert.Equal(t, c.run("ls", filepath.Join(c.dir, "hosts", "host1", "state", "bases")),
		c.run("ls", filepath.Join(c.dir, "hosts", "host2", "state", "bases")), "it is on its own base again")

	_, err := c.try("ferry", "server", "rebuild", s.ID)
	require.ErrorContains(t, err, "--yes")
	c.run("ferry", "server", "rebuild", s.ID, "--preserve-ephemeral", "--yes")
	fresh := booted(s)
	assert.Equal(t, []int{first.Boot, 0, resets + 4}, []int{fresh.Boot, fresh.Writes, tpmResets(s)})
	keepsEphemeral()
	c.runsOnOneOverlay("host2", s)
	c.isEmpty("host1")

	// A blank guest shows, without a boot, that QEMU takes each kind of rescue device, and that UEFI variables are kept.
	blank := func(properties string) string {
		id, _ := c.admin.Upload(`{"disk_format": "raw", "os_shutdown_timeout": "0", `+properties+"}",
			bytes.Repeat([]byte{0xba}, 3<<20+512))
		return id
	}
	s = c.admin.Create("blank", "small", blank(`"hw_firmware_type": "uefi"`), `, "host": "host1"`)
	s.Settles("ACTIVE")
	for bus, device := range map[string]string{"virtio": "disk", "scsi": "disk", "usb": "disk", "ide": "cdrom"} {
		s.Rescues(blank(JSONf(`"hw_rescue_bus": %s, "hw_rescue_device": %s`, bus, device)))
		assert.Regexp(t, `<target dev='\w+' bus='`+bus+`'/>\s*(<readonly/>\s*)?<boot order='1'/>`,
			c.virsh("host1", "dumpxml", s.ID))
		assert.Equal(t, "root.qcow2", filepath.Base(c.disk("host1", s, "vda")))
		s.Does(Unrescue, "ACTIVE")
	}
	variables := func() string {
		files, _ := filepath.Glob(filepath.Join(c.dir, "hosts", s.Host(), "state/instances", s.ID+".*", "nvram.*"))
		require.Len(t, files, 1)
		return files[0]
	}
	s.Does(Stop, "SHUTOFF")
	c.run("sh", "-c", `printf 'a marker' | dd of="$0" bs=1 seek=100000 conv=notrunc`, variables())
	// What the guest has zeroed or discarded must not show the base again.
	root, before := c.disk("host1", s, "vda"), filepath.Join(t.TempDir(), "before")
	c.run("qemu-io", "-f", "qcow2", "-c", "write -z 0 100k", "-c", "discard 2M 2M", "-c", "write -P 9 1023M 1M", root)
	c.run("qemu-img", "convert", "-f", "qcow2", "-O", "raw", root, before)
	s.Does(Shelve, "SHELVED_OFFLOADED")
	c.run("ferry", "server", "unshelve", s.ID, "--host", "host2")
	c.run("grep", "-q", "a marker", variables())
	c.run("qemu-img", "compare", "-U", "-f", "raw", "-F", "qcow2", before, c.disk("host2", s, "vda"))
	s.Does(RebuildFrom(blank(`"hw_machine_type": "q35"`), ""), "ACTIVE")
	assert.NotContains(t, c.virsh("host2", "dumpxml", s.ID), "pflash", "the new image decides the firmware")
	c.run("ferry", "doctor")
}
