package e2e_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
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
	v := old.admin.NewVolume(`"name": "data", "size": 1`)
	device := s.Attach(v)
	written := func(id string, beyond int) guest.Volume {
		found, err := guest.AwaitVolume(t.Context(), func(context.Context) (string, error) { return s.Console(), nil },
			id, beyond)
		require.NoError(t, err)
		return found
	}
	written(v.ID, 0)
	first := old.backUp("db")
	assert.False(t, first.Incremental)
	afterFirst := guest.LastWrite(s.Console())
	var beforeSecond int
	Until(t, "the guest writes on", func() bool {
		beforeSecond = guest.LastWrite(s.Console())
		return beforeSecond > afterFirst+1
	})
	volumeBefore := written(v.ID, guest.LastVolume(s.Console(), v.ID).Wrote)
	second := old.backUp("db")
	volumeAfter := guest.LastVolume(s.Console(), v.ID)
	assert.Equal(t, &client.BackupVolumes{Held: []string{"data (" + v.ID + ")"}}, second.Volumes)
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
	attachment := s.Get("servers/" + s.ID + "/os-volume_attachments").Part("volumeAttachments/0")
	assert.Equal(t, device, attachment.Text("device"))
	v = c.admin.VolumeByID(attachment.Text("volumeId"))
	volume := written(v.ID, 0)
	assert.Equal(t, volumeBefore.Checksum, volume.Checksum)
	assert.GreaterOrEqual(t, volume.Found, volumeBefore.Wrote)
	assert.LessOrEqual(t, volume.Found, volumeAfter.Wrote+1)
	s.Detach(v)
	v.Delete()
	c.runsOnOneOverlay("host1", s)
}

func TestAFullBackupStoreFailsOneBackupAndHarmsNoOther(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	c := newCloud(t, "cloud", "--driver", "sim", "--hosts", "1", "--set", "backup.store="+store)
	c.wrapper = []string{
		"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=8m small "$0" && exec "$@"`, store,
	}
	c.start()
	c.addFlavors()
	for name, size := range map[string]int{"fits": 1 << 20, "overflows": 16 << 20} {
		image := c.admin.NewImage("raw", bytes.Repeat([]byte(name[:1]), size))
		c.admin.Create(name, "small", image, "").Settles("ACTIVE")
	}
	first := c.backUp("fits")
	_, err := c.try("ferry", "backup", "create", "overflows")
	require.ErrorContains(t, err, "the backup store is full")
	assert.Contains(t, c.run("ferry", "backup", "list", "--status", "failed"), "overflows")
	c.run("ferry", "backup", "verify", first.Name)

	// The failed backup has given its space back.
	c.run("ferry", "backup", "schedule", "create", "nightly", "--server", "fits", "--cron", "@yearly", "--keep-last", "3")
	assert.Regexp(t, `(?s)server fits.*last 3, 2 weekly`,
		c.run("ferry", "backup", "schedule", "set", "nightly", "--keep-weekly", "2"))
	c.run("ferry", "backup", "schedule", "run", "nightly")
	Until(t, "the schedule has made a backup", func() bool {
		return strings.Contains(c.run("ferry", "backup", "list", "--schedule", "nightly"), "available")
	})
	_, err = c.try("ferry", "backup", "restore", first.ID)
	require.ErrorContains(t, err, "--yes")
	c.run("ferry", "backup", "restore", first.ID, "--yes")
}
