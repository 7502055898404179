//go:build compat

package e2e_test

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

// savedMemory lists the files in which the hypervisors keep suspended guests.
func (c *cloud) savedMemory() (files []string) {
	_ = filepath.WalkDir(c.dir, func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, ".save") {
			files = append(files, path)
		}
		return nil
	})
	return files
}

func TestARealGuestIsPausedSuspendedAndRebooted(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "1")
	const name = `数据 🚢 </name></metadata>&amp;`
	s := c.admin.Create(name, "small", c.addGuest("qcow2"), "")
	s.Settles("ACTIVE")
	first := booted(s)
	assert.Contains(t, c.virsh("host1", "dumpxml", s.ID), "数据 🚢 &lt;/name&gt;&lt;/metadata&gt;&amp;amp;")

	s.Does(Pause, "PAUSED")
	assert.Equal(t, []string{"paused", "3"}, []string{
		c.virsh("host1", "domstate", s.ID), s.Show().Text("OS-EXT-STS:power_state"),
	})
	s.Does(Unpause, "ACTIVE")
	assert.Equal(t, "running", c.virsh("host1", "domstate", s.ID))

	s.Does(Suspend, "SUSPENDED")
	require.Len(t, c.savedMemory(), 1)
	before := guest.LastWrite(s.Console())
	s.Does(Resume, "ACTIVE")
	Until(t, "the guest writes on", func() bool { return guest.LastWrite(s.Console()) > before })

	s.Does(Reboot, "ACTIVE")
	rebooted := booted(s)
	assert.Equal(t, first.Boot+1, rebooted.Boot, "the resume was no boot, and the reboot was one")
	assert.Greater(t, rebooted.Writes, before)

	// A start must never use saved memory: the disk may have changed under it.
	s.Does(Suspend, "SUSPENDED")
	s.Does(HardReboot, "ACTIVE")
	assert.Equal(t, first.Boot+2, booted(s).Boot)
	s.Does(Suspend, "SUSPENDED")
	s.Delete()
	assert.Empty(t, c.savedMemory())
	c.isEmpty("host1")
}
