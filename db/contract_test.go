package db_test

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/test/services"
)

var assumptions = ledger.Assumptions{Ratios: cloud.Ratios{CPU: 4, RAM: 1.5, Disk: 1}}

func TestSQLite(t *testing.T) {
	contract(t, func(t *testing.T) string { return "sqlite://" + filepath.Join(t.TempDir(), "a dir?#%.db") })
}

func TestMariaDB(t *testing.T) {
	server := services.StartMariaDB(t)
	contract(t, func(t *testing.T) string { return server.NewDatabase(t) })

	t.Run("a migration that is cut off at any statement is finished by the next", func(t *testing.T) {
		proxy, url := services.StartProxy(t, server.Address), server.NewDatabase(t)
		// Each run is cut off at the first statement that no earlier run has sent. The next run gets that
		// statement through to the server.
		var sent sync.Map
		proxy.Alter.Store(new(func(data []byte) bool {
			changes := bytes.Contains(data, []byte("CREATE ")) ||
				bytes.Contains(data, []byte("INSERT ")) || bytes.Contains(data, []byte("ALTER "))
			_, before := sent.LoadOrStore(string(data), true)
			return before || !changes
		}))
		database, runs := open(t, strings.Replace(url, server.Address, proxy.Address, 1)), 1
		for _, err := schema.Migrate(t.Context(), database); err != nil; _, err = schema.Migrate(t.Context(), database) {
			runs++
			require.Less(t, runs, 300, err)
			require.ErrorIs(t, schema.Check(t.Context(), database), schema.ErrMigrate)
		}
		assert.Greater(t, runs, 50)
		assert.Equal(t, services.Dump(t, migrated(t, server.NewDatabase(t)), false), services.Dump(t, open(t, url), false))
	})

	t.Run("migrations that start together both succeed", func(t *testing.T) {
		url := server.NewDatabase(t)
		var both sync.WaitGroup
		for _, database := range []*db.DB{open(t, url), open(t, url)} {
			both.Go(func() {
				_, err := schema.Migrate(t.Context(), database)
				assert.NoError(t, err)
			})
		}
		both.Wait()
	})

	t.Run("TLS is never given up for plain text", func(t *testing.T) {
		_, err := db.Connect(t.Context(), config.Database{Connection: server.NewDatabase(t), TLS: true})
		require.ErrorContains(t, err, "server does not support TLS")
		_, err = db.Open(t.Context(), server.NewDatabase(t)+"?ssl_ca=ca.pem")
		require.ErrorContains(t, err, "database.cafile")
	})

	t.Run("a deadlock runs the whole transaction again", func(t *testing.T) {
		database := migrated(t, server.NewDatabase(t))
		addHost(t, database, "a")
		addHost(t, database, "b")
		var attempts atomic.Int64
		var holdingOne, both sync.WaitGroup
		holdingOne.Add(2)
		for _, order := range [][2]string{{"a", "b"}, {"b", "a"}} {
			meet := sync.OnceFunc(func() { holdingOne.Done(); holdingOne.Wait() })
			both.Go(func() {
				assert.NoError(t, database.Tx(t.Context(), func(tx *gorm.DB) error {
					id := fmt.Sprint(attempts.Add(1))
					var err error
					for _, name := range order {
						_, lockErr := db.One[hostdb.Host](db.Locked(tx).Where("name = ?", name), db.ErrNoRow)
						err = errors.Join(err, lockErr)
						meet()
					}
					return errors.Join(err, tx.Create(&accountdb.Project{ID: id, Name: id}).Error)
				}))
			})
		}
		both.Wait()
		assert.EqualValues(t, 3, attempts.Load())
		written, err := db.All[accountdb.Project](database.Read(t.Context()))
		require.NoError(t, err)
		assert.Len(t, written, 2, "a write that follows the deadlock must not commit by itself")
	})

	t.Run("a database that is out of reach is Unavailable", func(t *testing.T) {
		url := server.NewDatabase(t)
		address := url[strings.Index(url, "@")+1 : strings.LastIndex(url, "/")]
		proxy := services.StartProxy(t, address)
		database := migrated(t, strings.Replace(url, address, proxy.Address, 1))
		cut := func([]byte) bool { return false }
		proxy.Alter.Store(&cut)
		_, err := db.All[hostdb.Host](database.Read(t.Context()))
		assert.True(t, fault.Is(err, fault.Unavailable), err)
		err = database.Tx(t.Context(), func(*gorm.DB) error { return nil })
		assert.True(t, fault.Is(err, fault.Unavailable), err)
	})

	t.Run("a database that hangs is Unavailable too", func(t *testing.T) {
		proxy := services.StartProxy(t, server.Address)
		database := migrated(t, strings.Replace(server.NewDatabase(t), server.Address, proxy.Address, 1))
		// Two connections are opened first, since the server itself would give up on a login that hangs.
		require.NoError(t, database.Tx(t.Context(), func(*gorm.DB) error { return schema.Check(t.Context(), database) }))
		proxy.Alter.Store(new(func([]byte) bool { <-t.Context().Done(); return false }))
		var read error
		var reading sync.WaitGroup
		reading.Go(func() { _, read = db.All[hostdb.Host](database.Read(t.Context())) })
		written := database.Tx(t.Context(), func(*gorm.DB) error { return nil })
		reading.Wait()
		assert.True(t, fault.Is(written, fault.Unavailable), written)
		assert.True(t, fault.Is(read, fault.Unavailable), read)
		assert.ErrorContains(t, read, "deadline exceeded")
	})
}

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{
		"", "postgres://u:hunter2@h/db", "mysql://u:hunter2@h", "mysql://u:hunter2%@h/db", "mysql://u:1/hunter2@h/db",
	} {
		_, err := db.Open(t.Context(), url)
		require.ErrorContains(t, err, "must look like")
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

// contract tests the behaviour that the roles rely on, which must be the same on every engine.
func contract(t *testing.T, newURL func(*testing.T) string) {
	t.Run("the schema is versioned", func(t *testing.T) {
		database := open(t, newURL(t))
		require.ErrorContains(t, schema.Check(t.Context(), database), "ferry db migrate")
		version, err := schema.Migrate(t.Context(), database)
		require.NoError(t, err)
		addHost(t, database, "kept")

		// Make it look as if the last migration was interrupted before it was recorded.
		require.NoError(t, database.Read(t.Context()).
			Exec("DELETE FROM schema_versions WHERE version_id = ?", version).Error)
		_, err = schema.Migrate(t.Context(), database)
		require.NoError(t, err)
		kept, err := db.Exists[hostdb.Host](database.Read(t.Context()))
		require.NoError(t, err)
		assert.True(t, kept)

		require.NoError(t, database.Read(t.Context()).
			Exec("INSERT INTO schema_versions (version_id, is_applied) VALUES (999, true)").Error)
		require.ErrorContains(t, schema.Check(t.Context(), database), "upgrade Ferry")
	})

	t.Run("the migration to networks lifts quotas and frees the addresses of purged servers", func(t *testing.T) {
		database := migrated(t, newURL(t))
		write(t, database, func(tx *gorm.DB) error {
			return errors.Join(
				tx.Create([]accountdb.QuotaLimit{
					{ProjectID: "free", Resource: "instances", Most: -1}, {ProjectID: "bound", Resource: "instances", Most: 5},
				}).Error,
				tx.Create(&serverdb.Server{ID: "live"}).Error,
				tx.Create([]serverdb.Address{{Number: "1", ServerID: "live"}, {Number: "2", ServerID: "purged"}}).Error,
				tx.Exec("DELETE FROM schema_versions WHERE version_id >= 19").Error)
		})
		_, err := schema.Migrate(t.Context(), database)
		require.NoError(t, err)
		read := database.Read(t.Context())
		limits, limitsErr := db.All[accountdb.QuotaLimit](read.Where("resource = 'ports'"))
		addresses, err := db.All[serverdb.Address](read)
		require.NoError(t, errors.Join(limitsErr, err))
		assert.Equal(t, []accountdb.QuotaLimit{{ProjectID: "free", Resource: "ports", Most: -1}}, limits)
		assert.Equal(t, []serverdb.Address{{Number: "1", ServerID: "live"}}, addresses)
	})

	t.Run("another program's database is left alone", func(t *testing.T) {
		database := open(t, newURL(t))
		require.NoError(t, database.Read(t.Context()).Exec("CREATE TABLE aggregates (id INTEGER)").Error)
		require.ErrorIs(t, schema.Check(t.Context(), database), schema.ErrMigrate)
		_, err := schema.Migrate(t.Context(), database)
		require.ErrorContains(t, err, "not Ferry's, such as aggregates")
		assert.Len(t, services.Dump(t, database, false), 1)
	})

	t.Run("text and times come back as they went in, and names compare exactly", func(t *testing.T) {
		database := migrated(t, newURL(t))
		now := db.Now()
		want := serverdb.Server{
			ID: "s", Name: `数据库 🚢 '; DROP TABLE servers; -- \`, Metadata: map[string]string{"ключ": "<b>"},
			CreatedAt: now, UpdatedAt: now, LaunchedAt: &now, Fault: fault.New(fault.NoHost, "none"),
		}
		write(t, database, func(tx *gorm.DB) error { return tx.Create(&want).Error })
		got, err := db.One[serverdb.Server](database.Read(t.Context()).Where("name = ?", want.Name), db.ErrNoRow)
		require.NoError(t, err)
		assert.Equal(t, want.Metadata, got.Metadata)
		assert.Equal(t, want.Fault, got.Fault)
		assert.True(t, got.LaunchedAt.Equal(now), "%v is not %v", got.LaunchedAt, now)
		assert.Nil(t, got.TerminatedAt)

		write(t, database, func(tx *gorm.DB) error {
			return tx.Create(&serverdb.Server{
				ID:           "t",
				Description:  new("other"),
				Running:      true,
				Tags:         []string{"a"},
				Flavor:       cloud.Flavor{VCPUs: 2},
				TerminatedAt: &now,
			}).Error
		})
		plain, plainErr := db.All[serverdb.Server](database.Read(t.Context()).Order("id"))
		bulk, err := db.Bulk[serverdb.Server](database.Read(t.Context()).Order("id"))
		require.NoError(t, errors.Join(plainErr, err))
		assert.Equal(t, plain, bulk)

		taken := errors.New("taken")
		for i, name := range []string{"web", "Web", "web ", "wéb"} {
			write(t, database, func(tx *gorm.DB) error {
				return db.Insert(tx, &accountdb.Project{ID: fmt.Sprint(i), Name: name}, taken)
			})
		}
		require.ErrorIs(t, database.Tx(t.Context(), func(tx *gorm.DB) error {
			return db.Insert(tx, &accountdb.Project{ID: "x", Name: "web"}, taken)
		}), taken)
	})

	t.Run("an update writes zeros, finds an unchanged row and never revives a deleted one", func(t *testing.T) {
		database := migrated(t, newURL(t))
		write(t, database, func(tx *gorm.DB) error { return tx.Create(&accountdb.Project{ID: "p", Enabled: true}).Error })
		for range 2 {
			write(t, database, func(tx *gorm.DB) error { return db.Update(tx, &accountdb.Project{ID: "p"}, "enabled") })
		}
		got, err := db.One[accountdb.Project](database.Read(t.Context()), db.ErrNoRow)
		require.NoError(t, err)
		assert.False(t, got.Enabled)

		write(t, database, func(tx *gorm.DB) error { return tx.Delete(&got).Error })
		require.ErrorIs(t,
			database.Tx(t.Context(), func(tx *gorm.DB) error { return db.Update(tx, &got, "enabled") }), db.ErrNoRow)
	})

	t.Run("racing claims fill a host exactly", func(t *testing.T) {
		url := newURL(t)
		pools := []*db.DB{migrated(t, url), open(t, url)}
		addHost(t, pools[0], "host")
		var won atomic.Int64
		var racers sync.WaitGroup
		for i := range 40 {
			racers.Go(func() {
				err := take(t, pools[i%2], fmt.Sprint(i), cloud.Resources{VCPUs: 1, RAMMiB: 1000, DiskGiB: 1})
				if err == nil {
					won.Add(1)
				} else {
					assert.EqualError(t, err, "needs 1000 MiB of RAM, has 0")
				}
			})
		}
		racers.Wait()
		assert.EqualValues(t, 15, won.Load(), "10,000 MiB at a ratio of 1.5")
		assert.Equal(t, cloud.Resources{VCPUs: 15, RAMMiB: 15000, DiskGiB: 15}, used(t, pools[0]))
	})

	t.Run("a resize in place holds the larger of old and new", func(t *testing.T) {
		database := migrated(t, newURL(t))
		addHost(t, database, "host")
		old := cloud.Resources{VCPUs: 1, RAMMiB: 2048, DiskGiB: 100}
		require.NoError(t, take(t, database, "s", old))
		require.NoError(t, take(t, database, "s", cloud.Resources{VCPUs: 2, RAMMiB: 1024, DiskGiB: 100}))
		assert.Equal(t, cloud.Resources{VCPUs: 2, RAMMiB: 2048, DiskGiB: 100}, used(t, database))

		write(t, database, func(tx *gorm.DB) error {
			return ledger.Shrink(tx, ledger.Claim{ServerID: "s", Host: "host", Holds: old})
		})
		assert.Equal(t, old, used(t, database))
		require.ErrorIs(t, database.Tx(t.Context(), func(tx *gorm.DB) error {
			return ledger.Shrink(tx, ledger.Claim{ServerID: "s", Host: "host", Holds: old.Plus(old)})
		}), db.ErrNoRow)

		write(t, database, func(tx *gorm.DB) error { return ledger.Release(tx, "s", "host") })
		assert.Zero(t, used(t, database))
	})

	t.Run("a host that changed since it was scheduled takes no claim", func(t *testing.T) {
		database := migrated(t, newURL(t))
		for _, change := range []string{
			"disabled = true", "forced_down = true", "alive_until = 0", "zone = 'other'", "foreign_ram_mib = 15000",
		} {
			write(t, database, func(tx *gorm.DB) error { return tx.Exec("DELETE FROM hosts").Error })
			addHost(t, database, "host")
			write(t, database, func(tx *gorm.DB) error { return tx.Exec("UPDATE hosts SET " + change).Error })
			var denial *ledger.Denial
			require.ErrorAs(t, take(t, database, "s", cloud.Resources{RAMMiB: 1}), &denial, change)
		}
	})
}

func open(t *testing.T, url string) *db.DB {
	t.Helper()
	database, err := db.Open(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = database.Close() })
	return database
}

func migrated(t *testing.T, url string) *db.DB {
	t.Helper()
	database := open(t, url)
	_, err := schema.Migrate(t.Context(), database)
	require.NoError(t, err)
	return database
}

func write(t *testing.T, database *db.DB, fn func(*gorm.DB) error) {
	t.Helper()
	require.NoError(t, database.Tx(t.Context(), fn))
}

func addHost(t *testing.T, database *db.DB, name string) {
	t.Helper()
	write(t, database, func(tx *gorm.DB) error {
		host := hostdb.Host{
			Name: name, Total: cloud.Resources{VCPUs: 16, RAMMiB: 10000, DiskGiB: 100}, ReportedAt: db.Now(),
		}
		return errors.Join(tx.Create(&host).Error, tx.Model(&host).Update("alive_until", db.After(tx, time.Hour)).Error)
	})
}

func take(t *testing.T, database *db.DB, server string, holds cloud.Resources) error {
	return database.Tx(t.Context(), func(tx *gorm.DB) error {
		// Under REPEATABLE READ, this read would fix the snapshot before the host's lock is taken.
		if _, err := db.Exists[ledger.Claim](tx); err != nil {
			return err
		}
		return ledger.Take(tx, ledger.Claim{ServerID: server, Host: "host", Holds: holds}, assumptions)
	})
}

func used(t *testing.T, database *db.DB) cloud.Resources {
	t.Helper()
	usage, err := ledger.Usages(database.Read(t.Context()))
	require.NoError(t, err)
	return usage["host"].Used
}
