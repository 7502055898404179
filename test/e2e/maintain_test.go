//go:build compat

package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

// A reboot under `ferry dev` restarts that host's own processes, and nothing else.
func TestThreeHostsAreMaintainedWithTheirGuestsDataIntact(t *testing.T) {
	t.Parallel()
	c, scratch := startCloud(t, "--hosts", "3"), t.TempDir()
	image := c.addGuest("qcow2")
	servers := []Server{
		c.admin.Create("a", "small", image, `, "host": "host1"`), c.admin.Create("b", "small", image, `, "host": "host2"`),
	}
	var before []guest.Report
	for _, s := range servers {
		s.Settles("ACTIVE")
		report := booted(s)
		report.Writes = guest.LastWrite(s.Console())
		before = append(before, report)
	}
	script, log := filepath.Join(scratch, "patch"), filepath.Join(scratch, "log")
	require.NoError(t, os.WriteFile(script, []byte(`echo "$FERRY_MINION_ID" >>'`+log+"'\n"), 0o600))
	c.run("ferry", "script", "add", "patch", script)
	assert.Regexp(t, `^host1\nhost2\nhost3\n:`, c.run("ferry", "__complete", "host", "drain", "h"))
	assert.Regexp(t, `^a\n:`, c.run("ferry", "__complete", "server", "migrate", "a"))
	bootID := c.read("run", "host1.boot_id")

	_, err := c.try("ferry", "host", "maintain", "host*", "--script", "patch", "--reboot")
	require.ErrorContains(t, err, "--yes")
	summary := c.run("ferry", "host", "maintain", "host*", "--script", "patch", "--reboot", "--yes", "--mode", "cold")
	assert.Regexp(t, `Moves +2, .*\nGuests restarted +2\nHosts done +host3, host1, host2\n`, summary)
	assert.Equal(t, []string{"host3", "host1", "host2"}, strings.Fields(c.run("cat", log)))
	assert.NotEqual(t, bootID, c.read("run", "host1.boot_id"))
	for i, s := range servers {
		after := booted(s)
		assert.Equal(t, []any{2, before[i].Checksum}, []any{after.Boot, after.Checksum})
		assert.GreaterOrEqual(t, after.Writes, before[i].Writes)
		c.runsOnOneOverlay(s.Host(), s)
		s.Does(Stop, "SHUTOFF")
	}

	// A guest that only sits in its firmware counts as running too.
	c.admin.Upload(`{"name": "blank", "disk_format": "raw", "os_shutdown_timeout": "0"}`, make([]byte, 1<<20))
	lifeless := c.bootOn("host2")
	_, err = c.try("ferry", "host", "drain", "host2", "--mode", "cold", "--life-timeout", "3s")
	require.ErrorContains(t, err, "showed no sign of life")
	assert.Equal(t, "host2", lifeless.Host())
	assert.Contains(t, c.run("ferry", "doctor"), "quarantine")
}
