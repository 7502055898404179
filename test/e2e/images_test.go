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

	// A disk that begins with a qcow2 header, which names a file of the host, is saved as the bytes that it holds.
	clone.Does(Stop, "SHUTOFF")
	dir := t.TempDir()
	hostFile, header, raw := filepath.Join(dir, "host"), filepath.Join(dir, "header"), filepath.Join(dir, "raw")
	require.NoError(t, os.WriteFile(hostFile, bytes.Repeat([]byte("the host's "), 1<<10), 0o600))
	c.run("qemu-img", "create", "-f", "qcow2", "-b", hostFile, "-F", "raw", header, "1M")
	c.onDisk(clone, "write -s "+header+" 0 192k")
	_, withHeader := c.savedImage(clone, "header")
	c.run("qemu-img", "compare", "-f", "qcow2", "-F", "qcow2", withHeader, c.chain("host1", clone)[0].Filename)
	c.run("qemu-img", "dd", "-f", "qcow2", "-O", "raw", "bs=64k", "count=3", "if="+withHeader, "of="+raw)
	c.run("cmp", "-n", "196608", header, raw)

	c.run("ferry", "doctor")
	clone.Delete()
	c.isEmpty("host1")
}
