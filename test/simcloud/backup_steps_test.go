package simcloud_test

import (
	"net/http"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/backupstore"
	. "github.com/ferry/ferry/test/apitest"
)

// onBackup returns a scenario that starts with a server and a backup of it.
func onBackup(name string, request func(c *cloud, backupID string) Reply) scenario {
	return scenario{name, func(c *cloud) func() {
		c.checkAndDeleteBackups()
		id := backUp(c.create(c.image), "available").Text("id")
		return func() { request(c, id).Want(http.StatusAccepted) }
	}}
}

// checkAndDeleteBackups checks what the trial before has left: each backup has either failed or is whole, and
// the store has no other.
func (c *cloud) checkAndDeleteBackups() {
	store := backupstore.Open(c.cfg.Backup)
	for _, id := range c.admin.Get(backupsPath).Each("backups", "id") {
		backup := showBackup(c.admin, id)
		require.Equal(c.t, "false", backup.Text("imported"))
		if status := backup.Text("status"); status == "available" {
			require.NoError(c.t, store.Verify(c.t.Context(), id, func(int64, int64) {}))
		} else {
			require.Contains(c.t, []string{"failed", "missing"}, status)
		}
		c.admin.Do(http.MethodDelete, backupsPath+"/"+id, "").Want(http.StatusAccepted)
	}
	c.waitUntilIdle()
	left, err := store.List(c.t.Context())
	require.NoError(c.t, err)
	require.Empty(c.t, left)
}

var backupScenarios = []scenario{
	{"back up", func(c *cloud) func() {
		c.checkAndDeleteBackups()
		s := c.create(c.image)
		return func() { startBackup(s, `{}`).Want(http.StatusAccepted) }
	}},
	onBackup("verify a backup", func(c *cloud, id string) Reply {
		return c.admin.Post(backupsPath+"/"+id+"/verify", "")
	}),
	onBackup("delete a backup", func(c *cloud, id string) Reply {
		return c.admin.Do(http.MethodDelete, backupsPath+"/"+id, "")
	}),
	onBackup("restore to a new server", func(c *cloud, id string) Reply {
		return restoreBackup(c.admin, id, `{"name": "restored"}`)
	}),
}
