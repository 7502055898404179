package e2e_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/client"
	. "github.com/ferry/ferry/test/apitest"
)

func (c *cloud) backUp(server string) (backup client.Backup) {
	output := c.run("sh", "-c", `"$0" backup create "$1" --format json 2>/dev/null`, ferryCommand(c.t).Path, server)
	require.NoError(c.t, json.Unmarshal([]byte(output), &backup))
	require.Equal(c.t, "available", backup.Status)
	return backup
}

func TestAWritingGuestIsRestoredIntoANewCloudFromTheStoreAlone(t *testing.T) {
	t.Parallel()
	old := startCloud(t, "--hosts", "1")
	s := old.admin.Create("db", "small", old.addGuest("qcow2"), "")
	s.Settles("ACTIVE")
	original := booted(s)
	first := old.backUp("db")
	assert.False(t, first.Incremental)
	afterFirst := guest.LastWrite(s.Console())
	var beforeSecond int
	Until(t, "the guest writes on", func() bool {
		beforeSecond = guest.LastWrite(s.Console())
		return beforeSecond > afterFirst+1
	})
	second := old.backUp("db")
	afterSecond := guest.LastWrite(s.Console())
	assert.True(t, second.Incremental, second.FullReason)
	assert.Positive(t, second.BytesRead)
	assert.Less(t, second.BytesStored, first.BytesStored/4)
	old.run("ferry", "backup", "delete", first.ID)
	old.stop()
	store := filepath.Join(t.TempDir(), "store")
	require.NoError(t, os.Rename(filepath.Join(old.dir, "backups"), store))
	require.NoError(t, os.RemoveAll(old.dir))

	c := startCloud(t, "--hosts", "1", "--set", "backup.store="+store)
	assert.Contains(t, c.run("ferry", "backup", "list", "db"), second.ID)
	c.run("ferry", "backup", "verify", second.ID)
	c.run("ferry", "backup", "restore", second.ID, "--name", "again")
	s = Server{User: c.admin, ID: c.admin.Get("servers?name=again").Text("servers/0/id")}
	restored := booted(s)
	assert.Equal(t, []int{original.Boot + 1, original.DiskMiB}, []int{restored.Boot, restored.DiskMiB})
	assert.Equal(t, original.Checksum, restored.Checksum)
	// The guest announces a write once it is done, so the disk may have one more.
	assert.GreaterOrEqual(t, restored.Writes, beforeSecond)
	assert.LessOrEqual(t, restored.Writes, afterSecond+1)
	c.runsOnOneOverlay("host1", s)
}
