//go:build compat

// These tests run the database's and the broker's own tests on servers other than Debian's usual ones.
package servers_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
)

const checkout = "../../.."

func TestMySQL9AndRabbitMQ4(t *testing.T) {
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	prefix := filepath.Join(cache, "ferry", "current-servers")
	if _, err := os.Stat(filepath.Join(prefix, "bin/mysqld")); err != nil {
		_, err := process.Run(t.Context(), "micromamba", "create", "-qy", "-p", prefix,
			"--override-channels", "-c", "conda-forge", "mysql-server=9", "rabbitmq-server=4")
		require.NoError(t, err, "these servers come from conda-forge, through micromamba")
	}
	t.Setenv(services.PrefixVariable, prefix)

	t.Run("they are the ones that the tests start", func(t *testing.T) {
		database, err := db.Open(t.Context(), services.StartMariaDB(t).NewDatabase(t))
		require.NoError(t, err)
		defer func() { _ = database.Close() }()
		var mysql string
		require.NoError(t, database.Read(t.Context()).Raw("SELECT VERSION()").Scan(&mysql).Error)
		rabbit := services.StartRabbitMQ(t).Control(t, "version")
		assert.Regexp(t, `^9\.`, mysql)
		assert.Regexp(t, `^4\.`, rabbit)
		t.Logf("MySQL %s, RabbitMQ %s", mysql, rabbit)
	})
	// A dump of MariaDB names a collation that MySQL lacks, so the stored formats are left out.
	for name, args := range map[string][]string{
		"contracts":   {"./db", "./rpc"},
		"a cloud":     {"./test/simcloud", "-run", "/MariaDB", "-skip", "EachRelease"},
		"real guests": {"./test/e2e", "-run", "EveryRoleInItsOwnProcess"},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.Command("go", append([]string{"test", "-count=1", "-timeout=30m"}, args...)...)
			cmd.Dir, cmd.Stdout, cmd.Stderr = checkout, t.Output(), t.Output()
			assert.NoError(t, cmd.Run())
		})
	}
}

func TestConfigCheckWarnsOfGalerasWriters(t *testing.T) {
	check := func(server *services.MariaDB) string {
		output, err := process.Run(t.Context(), filepath.Join(checkout, "bin/ferry"),
			"config", "check", "--config", os.DevNull,
			"--set", "database.connection="+server.NewDatabase(t))
		require.NoError(t, err, output)
		return output
	}
	assert.NotContains(t, check(services.StartMariaDB(t)), "Galera")
	assert.Contains(t,
		check(services.StartMariaDB(t, "--wsrep-on",
			"--wsrep-provider=/usr/lib/galera/libgalera_smm.so", "--binlog-format=row",
			"--wsrep-cluster-address=gcomm://", "--wsrep-node-address=127.0.0.1",
			"--wsrep-provider-options=gcache.size=8M;gmcast.listen_addr=tcp://127.0.0.1:"+services.FreePort(t))),
		"every controller must write to the same one")
}
