package e2e_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

// disk is the path of one of a domain's disks.
func (c *cloud) disk(host string, s Server, device string) string {
	return regexp.MustCompile(device + `\s+(.+)`).FindStringSubmatch(c.virsh(host, "domblklist", s.ID))[1]
}

// The guest in this test never boots. qemu-io writes to its disks instead, so that the test chooses the
// bytes.
func TestEveryDiskMovesWithItsContentAndFormat(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2", "--set", "resize.same_host=never")
	c.admin.NewFlavor("small", `"vcpus": 1, "ram": 64, "disk": 1, "OS-FLV-EXT-DATA:ephemeral": 1, "swap": 16`)
	c.admin.NewFlavor("large", `"vcpus": 1, "ram": 128, "disk": 2, "OS-FLV-EXT-DATA:ephemeral": 2, "swap": 32`)
	c.admin.NewFlavor("less", `"vcpus": 2, "ram": 128, "disk": 2, "OS-FLV-EXT-DATA:ephemeral": 1`)
	image, _ := c.admin.Upload(`{"disk_format": "raw", "os_shutdown_timeout": "0"}`, bytes.Repeat([]byte{0xba}, 2<<20))
	s := c.admin.Boot("small", image)
	s.Does(Stop, "SHUTOFF")

	// A tool that guessed formats would take each disk for a qcow2 layer, and fail to find its backing file.
	scratch := t.TempDir()
	header := filepath.Join(scratch, "header")
	c.run("qemu-img", "create", "-f", "qcow2", "-u", "-b", filepath.Join(scratch, "missing"), "-F", "raw", header, "1M")
	for device, format := range map[string]string{"vda": "qcow2", "vdb": "qcow2", "vdc": "raw"} {
		path := c.disk("host1", s, device)
		c.run("qemu-io", "-f", format, "-c", "write -s "+header+" 0 128k", "-c", "write -P 5 9M 1M", path)
		c.run("qemu-img", "convert", "-f", format, "-O", "raw", path, filepath.Join(scratch, device))
	}
	holds := func(host, device, format string) {
		c.run("qemu-img", "compare", "-U", "-f", "raw", "-F", format,
			filepath.Join(scratch, device), c.disk(host, s, device))
	}
	s.Does(Start, "ACTIVE")

	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	assert.Equal(t, "true", c.admin.Get("/ferry/v1/moves").Text("moves/0/forced_off"))
	for device, size := range map[string]string{"vda": "2147483648", "vdb": "2147483648", "vdc": "33554432"} {
		assert.Regexp(t, `Capacity:\s+`+size+`\b`, c.virsh("host2", "domblkinfo", s.ID, device))
	}
	holds("host2", "vda", "qcow2")
	holds("host2", "vdb", "qcow2")
	swap, err := os.ReadFile(c.disk("host2", s, "vdc"))
	require.NoError(t, err)
	assert.Contains(t, string(swap[:4096]), "SWAPSPACE2", "swap is made anew")
	c.runsOnOneOverlay("host2", s)

	s.Does(Revert, "ACTIVE")
	holds("host1", "vdb", "qcow2")
	holds("host1", "vdc", "raw")
	assert.Equal(t, "ephemeral.qcow2", filepath.Base(c.disk("host1", s, "vdb")))
	c.runsOnOneOverlay("host1", s)
	c.isEmpty("host2")

	// The disk's real size counts, whatever the flavor says.
	s.Does(Stop, "SHUTOFF")
	c.run("qemu-img", "resize", "-f", "qcow2", c.disk("host1", s, "vdb"), "2G")
	s.Does(Start, "ACTIVE")
	s.Act(ResizeTo("less")).Want(http.StatusAccepted)
	op := s.Settles("ACTIVE")
	assert.Contains(t, op.Text("failure"), "the ephemeral disk holds 2.0 GiB, and a disk never shrinks")
	assert.NotContains(t, op.Each("steps", "name"), "resize_instance")
	s.Delete()
}

func TestOnASharedDirectoryNothingIsCopiedAndTheOnlyCopySurvives(t *testing.T) {
	t.Parallel()
	shared := t.TempDir()
	c := startCloud(t, "--hosts", "2", "--set", "resize.same_host=never", "--set", "compute.instances_path="+shared)
	s := c.admin.Boot("small", c.addGuest("qcow2"))
	first := booted(s)

	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	assert.Equal(t, "0", c.admin.Get("/ferry/v1/moves").Text("moves/0/bytes_sent"))
	assert.Len(t, c.chain("host2", s), 3, "the old overlay lies untouched under a new layer")
	s.Does(Revert, "ACTIVE")
	c.runsOnOneOverlay("host1", s)
	assert.Equal(t, 1024, booted(s).DiskMiB)

	announced := guest.LastWrite(s.Console())
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")
	last := booted(s)
	assert.Equal(t, []any{2048, first.Checksum}, []any{last.DiskMiB, last.Checksum})
	assert.GreaterOrEqual(t, last.Writes, announced)
	c.runsOnOneOverlay("host2", s)
	assert.Empty(t, c.virsh("host1", "list", "--all", "--uuid"))

	s.Delete()
	left, err := os.ReadDir(shared)
	require.NoError(t, err)
	assert.Empty(t, left)
}
