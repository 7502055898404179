package scheduler

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/aggregates"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/scheduler/pipeline"
)

func TestTheViewFollowsEveryChangeAndReadsOnlyTheHostThatChanged(t *testing.T) {
	ctx := t.Context()
	database, err := db.Open(ctx, "sqlite://"+filepath.Join(t.TempDir(), "ferry.db"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = database.Close() })
	_, err = schema.Migrate(ctx, database)
	require.NoError(t, err)
	inTx := func(fn func(*gorm.DB) error) func() error { return func() error { return database.Tx(ctx, fn) } }
	beat := func(tx *gorm.DB, name string, lasts time.Duration) error {
		return tx.Model(&hostdb.Host{}).Where("name = ?", name).Update("alive_until", db.After(tx, lasts)).Error
	}
	register := func(name string) func() error {
		return inTx(func(tx *gorm.DB) error {
			host := hostdb.Host{
				Name: name, Total: cloud.Resources{VCPUs: 8, RAMMiB: 8192, DiskGiB: 100}, ReportedAt: db.Now(),
			}
			return errors.Join(tx.Create(&host).Error, beat(tx, name, time.Hour), hostdb.NoteChange(tx, name))
		})
	}
	for i := range 30 {
		require.NoError(t, register(fmt.Sprint("other", i))())
	}
	var rowsRead int64
	require.NoError(t,
		database.Read(ctx).Callback().Query().After("*").
			Register("count", func(tx *gorm.DB) { rowsRead += tx.RowsAffected }))
	p, err := pipeline.New(config.Default().Scheduler, pipeline.Plugins{})
	require.NoError(t, err)
	see := func(v *view, reread ...string) []pipeline.Host {
		fleet, err := v.current(ctx, reread...)
		require.NoError(t, err)
		return slices.Collect(fleet.Hosts())
	}
	following := newView(database, p)
	before := see(following)

	claim := ledger.Claim{ServerID: "s", Host: "host", Holds: cloud.Resources{VCPUs: 2, RAMMiB: 2, DiskGiB: 2}}
	catalog := aggregates.New(database, "nova")
	_, err = catalog.Create(ctx, "rack", new("east"))
	require.NoError(t, err)
	for _, step := range []struct {
		name   string
		change func() error
	}{
		{"registers", register("host")},
		{"is claimed", inTx(func(tx *gorm.DB) error {
			return ledger.Take(tx, claim, ledger.Assumptions{Ratios: p.Settings().Ratios()})
		})},
		{
			"builds",
			inTx(func(tx *gorm.DB) error { return tx.Create(&serverdb.Server{ID: "s", TaskState: cloud.Spawning}).Error }),
		},
		{"has built", inTx(func(tx *gorm.DB) error { return db.Update(tx, &serverdb.Server{ID: "s"}, "task_state") })},
		{"shrinks", inTx(func(tx *gorm.DB) error { return ledger.Shrink(tx, ledger.Claim{ServerID: "s", Host: "host"}) })},
		{"is released", inTx(func(tx *gorm.DB) error { return ledger.Release(tx, "s", "host") })},
		{"falls silent", inTx(func(tx *gorm.DB) error { return beat(tx, "host", -time.Hour) })},
		{"returns", inTx(func(tx *gorm.DB) error { return beat(tx, "host", time.Hour) })},
		{"is disabled", func() error {
			_, err := hosts.Set(ctx, database, "host", hosts.Change{Disabled: new(true)})
			return err
		}},
		{"joins an aggregate", func() error { _, err := catalog.AddHost(ctx, "1", "host"); return err }},
		{"gets metadata", func() error {
			_, err := catalog.Update(ctx, "1", nil, map[string]*string{"ssd": new("yes")})
			return err
		}},
		{"leaves it", func() error { _, err := catalog.RemoveHost(ctx, "1", "host"); return err }},
		{"is removed", inTx(func(tx *gorm.DB) error {
			return errors.Join(tx.Where("name = 'host'").Delete(&hostdb.Host{}).Error, hostdb.NoteChange(tx, "host"))
		})},
	} {
		require.NoError(t, step.change(), step.name)
		rowsRead = 0
		after := see(following)
		assert.LessOrEqual(t, rowsRead, int64(5), step.name)
		assert.NotEqual(t, before, after, step.name)
		assert.Equal(t, see(newView(database, p)), after, step.name)
		before = after
	}

	require.NoError(t, inTx(func(tx *gorm.DB) error {
		return tx.Exec("UPDATE hosts SET foreign_vcpus = 1 WHERE name = 'other0'").Error
	})())
	rowsRead = 0
	assert.Equal(t, before, see(following))
	assert.Zero(t, rowsRead)
	assert.EqualValues(t, 1, see(following, "other0")[0].Used.VCPUs,
		"a host that the ledger doubts is read, noted or not")
}
