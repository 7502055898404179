package simcloud_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	. "github.com/ferry/ferry/test/apitest"
)

func TestOldHistoryGoesAndWhatIsStillNeededStays(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		c := newCloud(t, 2, database)
		read := c.backends.DB.Read(t.Context())
		count := func(table string) (rows int64) {
			require.NoError(t, read.Table(table).Count(&rows).Error)
			return rows
		}
		deleted, decided := c.create(c.image), c.create(c.image)
		undecided, quarantined := c.create(c.image), c.create(c.image)
		require.NoError(t, read.Create(&serverdb.Address{Number: "1", ServerID: deleted.ID}).Error)
		deleted.Delete()
		decided.Does(Migrate, "VERIFY_RESIZE")
		decided.Does(Confirm, "ACTIVE")
		undecided.Does(Migrate, "VERIFY_RESIZE")
		quarantined.Does(Stop, "SHUTOFF")
		require.NoError(t, read.Exec("UPDATE servers SET vm_state = 'deleted' WHERE id = ?", quarantined.ID).Error)
		c.runDoctor(`{"repair": true}`)
		c.waitUntilIdle()
		for _, update := range []string{
			"operations SET created_at = @then, finished_at = @then", "moves SET created_at = @then, updated_at = @then",
			"servers SET terminated_at = @then WHERE vm_state = 'deleted'", "audit_entries SET at = @then",
		} {
			require.NoError(t, read.Exec("UPDATE "+update, sql.Named("then", db.Now().AddDate(0, 0, -91))).Error)
		}
		decided.Does(Stop, "SHUTOFF")
		audited := count("audit_entries")

		c.stops["conductor"]()
		c.startRole(serve.Conductor)
		Until(t, "the deleted server is forgotten", func() bool { return count("servers") == 3 })
		actions := func(s Server) []string {
			return s.Get("servers/"+s.ID+"/os-instance-actions").Each("instanceActions", "action")
		}
		assert.Equal(t, []string{"stop"}, actions(decided))
		assert.Equal(t, []string{"migrate"}, actions(undecided))
		assert.Equal(t, []string{undecided.ID}, c.admin.Get("os-migrations").Each("migrations", "instance_uuid"))
		assert.Equal(t, []int64{audited, 3, 0, 0}, []int64{
			count("audit_entries"), count("server_hardware"), count("addresses"),
			count("steps WHERE operation_id NOT IN (SELECT id FROM operations)"),
		})

		undecided.Does(Revert, "ACTIVE")
		c.runDoctor(JSONf(`{"discard": %s}`, quarantined.ID))
		c.waitUntilIdle()
		assert.Equal(t, "[]", c.runDoctor(`{}`).Text("findings"))
	})
}
