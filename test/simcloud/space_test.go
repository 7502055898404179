package simcloud_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/space"
)

func TestTwoArrivalsCannotCountOnTheSameFreeSpace(t *testing.T) {
	c := newCloud(t, 2)
	first, second := c.bootOn("host1", "small", ""), c.bootOn("host1", "small", "")
	free, _, err := space.Measure(c.dir)
	require.NoError(t, err)
	size := regexp.MustCompile(`"result":\{"bytes":\d+,"sizes"`)
	c.editMessages(func(body []byte) []byte {
		return size.ReplaceAll(body, fmt.Appendf(nil, `"result":{"bytes":%d,"sizes"`, free/3*2))
	})

	reached, release := c.hold("host1", "SnapshotDisks")
	first.Act(Migrate).Want(http.StatusAccepted)
	<-reached
	second.Act(Migrate).Want(http.StatusAccepted)
	assert.Regexp(t, "host2: failed at prep_resize: .*is reserved for other copies",
		string(second.Settles("ACTIVE").Body))
	release()
	first.Settles("VERIFY_RESIZE")
	second.Does(Migrate, "VERIFY_RESIZE")
	c.recovers(t)
}

func TestAPullWaitsForItsSpace(t *testing.T) {
	c := newCloud(t, 1, "resize.same_host=prefer")
	c.share()
	s := c.admin.Boot("small", c.image)
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	hog := filepath.Join(c.dir, "shared", "another"+space.Suffix)
	require.NoError(t, os.WriteFile(hog, fmt.Append(nil, int64(1)<<60), 0o600))
	assert.Contains(t, string(s.Does(Confirm, "ACTIVE").Body), "of free disk space")
	assert.Equal(t, []string{"layers"}, c.runDoctor(`{}`).Each("findings", "kind"))

	require.NoError(t, os.Remove(hog))
	c.runDoctor(`{"repair": true}`)
	c.waitUntilIdle()
	assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
}

// QEMU changes the top layer's header before the data that it has pulled is surely on disk.
func TestAPullThatAPowerCutLeftHalfDoneLosesNothing(t *testing.T) {
	c := newCloud(t, 1, "resize.same_host=prefer")
	c.share()
	s := c.admin.Boot("small", c.image)
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	dir, h := filepath.Join(c.dir, "shared", s.ID+".1-1"), c.hosts["host1"]
	overlay, err := h.plain.Disks.Header(filepath.Join(dir, "root.qcow2"))
	require.NoError(t, err)
	cut, stop := make(chan struct{}), c.cancels["host1"]
	h.hooks.Store("MergeLayers", func() error {
		h.hooks.Delete("MergeLayers")
		stop()
		defer close(cut)
		assert.NoError(t,
			h.plain.Disks.Rebase(t.Context(), filepath.Join(dir, "root.1.qcow2"), virt.File{Path: overlay.Backing}))
		return errInjected
	})
	s.Act(Confirm).Want(http.StatusNoContent)
	<-cut
	c.powerOff("host1")
	c.startAgent("host1")
	Until(t, "the guest is started again", func() bool { return s.Latest().Text("action") == "start" })
	s.Settles("ACTIVE")
	assert.Contains(t, s.Console(), "earlier_writes=3")
}
