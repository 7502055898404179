package simcloud_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/conductor/doctor"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
)

func TestADatabaseFromABackupIsBroughtLevelWithTheHosts(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database)
		boot := func() Server { return c.on("host1", "small", "") }
		unchanged, moved, undecided, reverted, halfway, sealed := boot(), boot(), boot(), boot(), boot(), boot()
		reverted.Does(ResizeTo("large"), "VERIFY_RESIZE")
		reached, release := c.hold("host2", "Rebase")
		halfway.Act(Migrate).Want(http.StatusAccepted)
		<-reached
		backup := services.Dump(t, c.backends.DB, true)
		release()

		halfway.Settles("VERIFY_RESIZE")
		moved.Does(Stop, "SHUTOFF")
		moved.Does(ResizeTo("large"), "VERIFY_RESIZE")
		moved.Does(Confirm, "SHUTOFF")
		undecided.Does(ResizeTo("large"), "VERIFY_RESIZE")
		reverted.Does(Revert, "ACTIVE")
		// The database is lost while this one is off, and its disk has not all arrived.
		reached, release = c.hold("host1", "PressPowerButton")
		sealed.Act(Migrate).Want(http.StatusAccepted)
		<-reached
		for _, role := range []string{"api", "conductor", "scheduler"} {
			c.stops[role]()
		}
		release()
		Until(t, "the guest is off", func() bool {
			guest, err := c.hosts["host1"].plain.Hypervisor.Inspect(t.Context(), sealed.ID)
			return err == nil && !guest.Running
		})

		services.Restore(t, c.backends.DB, backup)
		ended, err := doctor.AfterRestore(t.Context(), c.backends.DB)
		require.NoError(t, err)
		assert.Equal(t, 1, ended)
		c.start(0)
		assert.Equal(t, "false", c.examine(`{}`).Text("agrees"))
		Until(t, "the repairs are made", func() bool {
			found := c.examine(`{"repair": true}`)
			c.rests()
			return !slices.ContainsFunc(found.Each("findings", "kind"), func(kind string) bool { return kind != "quarantine" })
		})
		assert.Len(t, c.examine(`{}`).Each("findings", "kind"), 2, "the copies that were kept for a revert are quarantined")

		for s, want := range map[Server]string{
			unchanged: "ACTIVE small host1", moved: "SHUTOFF large host2", undecided: "ACTIVE large host2",
			reverted: "ACTIVE small host1", halfway: "ACTIVE small host2", sealed: "SHUTOFF small host1",
		} {
			shown := s.Show()
			status := shown.Text("status")
			require.Equal(t, want, fmt.Sprint(status, " ", shown.Text("flavor/original_name"), " ", s.Host()))
			s.Does(Migrate, "VERIFY_RESIZE")
			s.Does(Confirm, status)
		}
		moved.Does(Start, "ACTIVE")
		assert.Contains(t, moved.Console(), "earlier_writes=2")
		assert.Contains(t, halfway.Console(), "earlier_writes=4", "with what it wrote after the backup")
		assert.Equal(t, "true", c.examine(`{}`).Text("agrees"))
	})
}
