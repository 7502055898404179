//go:build hosts

package hosts_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"filippo.io/age"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/client"
)

// withBackupStore follows the manual, and takes the store away again afterwards.
func (c *cloud) withBackupStore() *cloud {
	key, err := age.GenerateX25519Identity()
	require.NoError(c.t, err)
	c.ctl1.atEnd("rm -rf /var/lib/ferry/backups/*")
	for _, m := range c.machines {
		m.feed(key.String()+"\n", "cat > backup.key")
		m.atEnd(`sed -i '/^\[backup\]/,+2d' /etc/ferry/ferry.toml; sed -i /backups/d /etc/fstab
			systemctl try-restart ferry-conductor ferry-compute; umount -q /var/lib/ferry/backups || true`)
	}
	c.deployDoc().SkipTo("A store for backups").FollowUntil("Disks on NFS")
	c.awaitHosts()
	return c
}

// snapshot returns the last write that the snapshot is sure to have.
func (s *server) snapshot(name string) (writes int) {
	s.t.Helper()
	writes = guest.LastWrite(s.console())
	_, request, err := s.api.CreateSnapshot(ctx, s.id, client.SnapshotOptions{Name: name})
	s.does(request, err)
	return writes
}

func (s *server) backUp(incremental bool) client.Backup {
	s.t.Helper()
	backup, err := s.api.CreateBackup(ctx, s.id, client.BackupOptions{})
	require.NoError(s.t, err)
	backup, err = s.api.WaitForBackup(ctx, backup, nil)
	require.NoError(s.t, err)
	require.Equal(s.t, incremental, backup.Incremental, backup.FullReason)
	return backup
}

// openLayers counts the layers that the guest's QEMU has open, deleted ones too.
func (s *server) openLayers(host *machine) string {
	return host.run("readlink /proc/" + s.qemu(host) + "/fd/* | grep qcow2 | sort -u | wc -l")
}

func TestSnapshotsAreDeletedAndBackupsMadeUnderAppArmor(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *cloud{"local": onLocalDisks, "NFS": onNFS} {
		t.Run(name, func(t *testing.T) {
			c := start(t).withBackupStore()
			s := c.boot(c.host1)
			s.backUp(false)
			s.snapshot("first")
			s.snapshot("second")
			third := s.snapshot("third")
			s.snapshot("fourth")
			// From this start on, the guest's profile denies it writes to all but its top layer.
			s.restarted(2, before)
			s.does(s.api.DeleteSnapshot(ctx, s.id, "first"))
			assert.Equal(t, "4", s.openLayers(c.host1))
			s.does(s.api.DeleteSnapshot(ctx, s.id, "fourth"))
			s.backUp(true)

			s.does(s.api.StartMove(ctx, s.id, client.MoveOptions{Host: c.host2.name, Live: true}))
			s.does(s.api.DeleteSnapshot(ctx, s.id, "second"))
			assert.Equal(t, "2", s.openLayers(c.host2))
			s.noteWrites()
			backup := s.backUp(true)

			request, err := s.api.RestoreBackup(ctx, backup.ID, client.RestoreOptions{Name: "restored", Host: c.host1.name})
			restored := *s
			restored.id = request.ServerID
			restored.does(request, err)
			restored.booted(3, before)
			restored.does(s.api.DeleteServer(ctx, restored.id))

			s.does(s.api.Rollback(ctx, s.id, "third", client.RollbackOptions{Discard: true}))
			s.written = third
			s.booted(2, before)
			s.does(s.api.DeleteSnapshot(ctx, s.id, "third"))
			s.settledOn(c.host2)

			backups, err := s.api.Backups(ctx, client.BackupFilter{})
			require.NoError(t, err)
			for _, backup := range backups {
				c.ferry("backup", "verify", backup.ID)
				c.ferry("backup", "delete", backup.ID)
			}
		})
	}
}
