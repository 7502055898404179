package e2e_test

import (
	"net/http"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	. "github.com/ferry/ferry/test/apitest"
)

func TestTheDemoPasses(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	cmd := ferryCommand(t, "demo")
	cmd.Dir, cmd.Env = scratch, cleanEnv("TMPDIR="+scratch)
	output, err := process.Output(cmd)
	require.NoError(t, err, output)
	assert.Regexp(
		t,
		`(?s)on host1, reports: CPUs 1, .* disk 1024 MiB.*first boot, reports: CPUs 2, .* disk 2048 MiB.*was off for .*on host2, reports: CPUs 2, .* disk 3072 MiB.*was paused for .*without a restart.*The demo passed`,
		output,
	)
	left, err := os.ReadDir(scratch)
	require.NoError(t, err)
	assert.Empty(t, left)
	assert.Empty(t, processesUsing(scratch))
}

func TestAWritingGuestMovesWithEveryRoleInItsOwnProcess(t *testing.T) {
	t.Parallel()
	// The cap makes the copy last long enough for the guest to write many times during it.
	c := startCloud(t, "--split", "--hosts", "2", "--db", mariaDB(t), "--bus", rabbitMQ(t),
		"--set", "resize.same_host=never", "--set", "transfer.bandwidth=400KiB/s")
	pids := map[string]bool{}
	for _, role := range []string{"api", "conductor", "scheduler", "host1", "host2"} {
		pids[c.read("run", role+".pid")] = true
	}
	require.Len(t, pids, 5)
	assert.NotContains(t, c.read("run", "host1.toml"), "mysql", "an agent is not told of the database")

	s := c.admin.Create(`数据库 🚢 </name> & '"`, "small", c.addGuest("qcow2"), "")
	s.Settles("ACTIVE")
	first := booted(s)
	assert.Equal(t, []int{1, 1, 1024}, []int{first.Boot, first.CPUs, first.DiskMiB})
	atRequest := guest.LastWrite(s.Console())

	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	require.Equal(t, "host2", s.Host())
	assert.Equal(t, "shut off", c.virsh("host1", "domstate", s.ID))
	resized, completed := booted(s), c.lastWriteOn("host1", s)
	assert.Greater(t, completed, atRequest, "the guest wrote while its disk was being copied")
	assert.Equal(t,
		guest.Report{
			Boot:      2,
			CPUs:      2,
			MemoryMiB: resized.MemoryMiB,
			DiskMiB:   2048,
			Data:      "ok",
			Checksum:  first.Checksum,
			Writes:    completed,
		}, resized)
	assert.Greater(t, resized.MemoryMiB, first.MemoryMiB+100)
	c.runsOnOneOverlay("host2", s)
	sent := func(key string) int {
		n, err := strconv.Atoi(c.admin.Get("/ferry/v1/moves").Text("moves/0/" + key))
		require.NoError(t, err)
		return n
	}
	assert.Less(t, sent("bytes_sent"), 8<<20, "the base, of 17 MiB, did not travel")
	assert.Less(t, sent("bytes_sent_off"), sent("bytes_sent")/2, "most travelled while the guest ran")
	s.Does(Confirm, "ACTIVE")
	c.isEmpty("host1")

	// The conductor and the source's agent die while the disk is on its way.
	s.Act(Migrate).Want(http.StatusAccepted)
	Until(t, "the copy has begun", func() bool { return slices.Contains(s.Latest().Each("steps", "name"), "precopy") })
	c.signal("conductor", syscall.SIGKILL)
	c.signal("host2", syscall.SIGKILL)
	s.Settles("VERIFY_RESIZE")
	migrated := booted(s)
	assert.Equal(t, c.lastWriteOn("host2", s), migrated.Writes)
	c.runsOnOneOverlay("host1", s)

	s.Does(Revert, "ACTIVE")
	assert.Equal(t, migrated, booted(s), "the guest is back on the disk that it left with")
	c.runsOnOneOverlay("host2", s)
	c.isEmpty("host1")
	assert.Equal(t, `数据库 🚢 </name> & '"`, s.Show().Text("name"))
	s.Delete()
	c.isEmpty("host2")
}

func TestAResizeInPlaceCopiesNothingAndCanBeReverted(t *testing.T) {
	t.Parallel()
	c := startCloud(t, "--hosts", "1")
	s := c.admin.Boot("small", c.addGuest("qcow2"))
	first := booted(s)

	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	resized := booted(s)
	assert.Equal(t, []int{2, 2, 2048}, []int{resized.Boot, resized.CPUs, resized.DiskMiB})
	assert.Len(t, c.chain("host1", s), 3, "the old overlay lies untouched under a new layer")
	s.Does(Revert, "ACTIVE")
	first.Boot, first.Writes = 2, resized.Writes
	assert.Equal(t, first, booted(s))
	c.runsOnOneOverlay("host1", s)

	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	booted(s)
	s.Does(Confirm, "ACTIVE")
	c.runsOnOneOverlay("host1", s)
	assert.EqualValues(t, 2<<30, c.chain("host1", s)[0].Size)
	assert.Equal(t, "0", c.admin.Get("/ferry/v1/moves").Text("moves/0/bytes_sent"))

	// Stopping the cloud stops the guest; starting it again brings both back.
	announced := guest.LastWrite(s.Console())
	c.stop()
	c.start()
	s = s.As(c.admin)
	Until(t, "the guest is started again", func() bool { return s.Latest().Text("action") == "start" })
	s.Settles("ACTIVE")
	again := booted(s)
	assert.Equal(t, []int{4, 2048}, []int{again.Boot, again.DiskMiB})
	assert.GreaterOrEqual(t, again.Writes, announced)
}
