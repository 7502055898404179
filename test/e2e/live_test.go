package e2e_test

import (
	"context"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	. "github.com/ferry/ferry/test/apitest"
)

// writesOn checks that the guest has booted only once, and that its console log counts its writes with no gap.
func writesOn(s Server) (last int) {
	s.T.Helper()
	last, err := guest.AwaitWrite(s.T.Context(), func(context.Context) (string, error) { return s.Console(), nil })
	require.NoError(s.T, err)
	require.Equal(s.T, 1, strings.Count(s.Console(), "READY"))
	return last
}

// migratesLive moves a running guest, and checks that it was not restarted.
func (c *cloud) migratesLive(s Server, to string) {
	c.t.Helper()
	boot := booted(s).Boot
	s.Does(MigrateLiveTo(to), "ACTIVE")
	writesOn(s)
	require.Equal(c.t, []any{to, "completed", boot}, []any{s.Host(), s.Move().Text("status"), booted(s).Boot})
}

func TestAGuestWithEveryKindOfDiskMigratesLive(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "2", "--set", "host2:transfer.bandwidth=20MiB/s")
	image := c.addGuest("qcow2")
	c.admin.NewFlavor("disks", `"vcpus": 1, "ram": 128, "disk": 1, "OS-FLV-EXT-DATA:ephemeral": 1, "swap": 64`)
	s := c.admin.Create("server", "disks", image, `, "host": "host1"`)
	s.Settles("ACTIVE")
	first := booted(s)
	// The guest does not use its other disks, so QEMU is made to write to them.
	for _, disk := range []string{"1", "2"} {
		c.virsh("host1", "qemu-monitor-command", s.ID, "--hmp",
			`qemu-io -d /machine/peripheral/virtio-disk`+disk+`/virtio-backend "write -P 7 40M 1M"`)
	}

	assert.Regexp(t, `(?s)Destination +host2.*Duration +about .*Pause +about \d+ ms.*Dirty rate`,
		c.run("ferry", "server", "migrate", s.ID, "--live", "--dry-run"))
	c.migratesLive(s, "host2")
	c.runsOnOneOverlay("host2", s)
	c.isEmpty("host1")
	assert.Equal(t, "false", s.Move().Text("live/whole_memory"))
	assert.Regexp(t, `The guest was paused for [\d.]+ m?s`, c.run("ferry", "move", "show", s.ID))

	// The cap on host2 makes the way back last long enough to be watched and aborted.
	s.Act(MigrateLive).Want(http.StatusAccepted)
	var shown Reply
	Until(t, "the memory is on its way", func() bool {
		shown = s.Get("servers/" + s.ID + "/migrations").Part("migrations/0")
		return !slices.Contains([]string{"0", "null"}, shown.Text("memory_processed_bytes"))
	})
	assert.Equal(t, []string{"MIGRATING", "running"}, []string{s.Show().Text("status"), shown.Text("status")})
	s.Do(http.MethodDelete, "servers/"+s.ID+"/migrations/"+shown.Text("id"), "").Want(http.StatusAccepted)
	s.Ends()
	assert.Equal(t, "cancelled", s.Move().Text("status"))
	writesOn(s)
	c.runsOnOneOverlay("host2", s)
	c.isEmpty("host1")

	s.Does(Pause, "PAUSED")
	for _, host := range []string{"host1", "host2"} {
		s.Does(MigrateLive, "PAUSED")
		assert.Equal(t, "paused", c.virsh(host, "domstate", s.ID))
	}
	s.Does(Unpause, "ACTIVE")
	announced := writesOn(s)
	s.Does(HardReboot, "ACTIVE")
	again := booted(s)
	assert.Equal(t, []any{2, first.Checksum}, []any{again.Boot, again.Checksum})
	assert.GreaterOrEqual(t, again.Writes, announced)
	for _, disk := range []string{"vdb", "vdc"} {
		path := c.disk("host2", s, disk)
		format := map[bool]string{true: "qcow2", false: "raw"}[filepath.Ext(path) == ".qcow2"]
		c.run("qemu-io", "-r", "-U", "-f", format, "-c", "read -P 7 40M 1M", path)
	}
	c.run("ferry", "doctor")
}
