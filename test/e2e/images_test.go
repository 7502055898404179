package e2e_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

// savedImage makes an image with the CLI, downloads it, and checks that it is a qcow2 with no backing file.
func (c *cloud) savedImage(s Server, name string) (id, path string) {
	var image struct{ ID string }
	printed, err := c.command("ferry", "server", "image", "create", s.ID, name, "--format", "json").Output()
	require.NoError(c.t, err, "%s", s.Latest().Body)
	require.NoError(c.t, json.Unmarshal(printed, &image))
	path = filepath.Join(c.t.TempDir(), name)
	file := c.admin.Open(http.MethodGet, "/image/v2/images/"+image.ID+"/file", "")
	content, err := io.ReadAll(file.Body)
	require.NoError(c.t, errors.Join(err, file.Body.Close(), os.WriteFile(path, content, 0o600)))
	var chain []layer
	require.NoError(c.t,
		json.Unmarshal([]byte(c.run("qemu-img", "info", "--backing-chain", "--output=json", path)), &chain))
	assert.Equal(c.t, []layer{{Filename: path, Format: "qcow2", Size: 1 << 30}}, chain)
	assert.Less(c.t, len(content), 128<<20, "the disk's zeros are left out")
	return image.ID, path
}

func TestAnImageOfARunningGuestBootsWithItsData(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "1")
	s := c.admin.Boot("small", c.addGuest("raw"))
	first := booted(s)
	Until(t, "the guest has written", func() bool { return guest.LastWrite(s.Console()) > 2 })
	before := guest.LastWrite(s.Console())
	image, _ := c.savedImage(s, "running")
	after := guest.LastWrite(s.Console())
	Until(t, "the guest writes on", func() bool { return guest.LastWrite(s.Console()) > after })
	c.runsOnOneOverlay("host1", s)

	s.Does(Pause, "PAUSED")
	_, paused := c.savedImage(s, "paused")
	assert.Equal(t, "paused", c.virsh("host1", "domstate", s.ID))
	c.run("qemu-img", "compare", "-U", "-f", "qcow2", "-F", "qcow2", paused, c.chain("host1", s)[0].Filename)
	s.Delete()

	clone := c.admin.Boot("small", image)
	cloned := booted(clone)
	assert.Equal(t, []any{first.Boot + 1, first.Checksum}, []any{cloned.Boot, cloned.Checksum})
	assert.GreaterOrEqual(t, cloned.Writes, before)
	clone.Delete()
	c.isEmpty("host1")

	c.savesARawDiskAsItIs()
	c.run("ferry", "doctor")
}

// savesARawDiskAsItIs adopts a guest whose raw disk begins with a qcow2 header, which names a file of the host.
func (c *cloud) savesARawDiskAsItIs() {
	dir := c.t.TempDir()
	hostFile, disk := filepath.Join(dir, "host"), filepath.Join(dir, "disk.img")
	require.NoError(c.t, os.WriteFile(hostFile, bytes.Repeat([]byte("the host's "), 1<<10), 0o600))
	c.run("qemu-img", "create", "-f", "qcow2", "-b", hostFile, "-F", "raw", disk, "1G")
	require.NoError(c.t, os.Truncate(disk, 1<<30))
	s := c.defineByHand("raw", disk, "raw", "", "").Server
	c.run("ferry", "host", "adopt", "host1", "raw", "--yes")
	_, stopped := c.savedImage(s, "stopped")
	s.Does(Start, "ACTIVE")
	_, running := c.savedImage(s, "started")
	for _, image := range []string{stopped, running} {
		c.run("qemu-img", "compare", "-U", "-f", "qcow2", "-F", "raw", image, disk)
	}
	s.Delete()
}
