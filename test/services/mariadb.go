package services

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"

	_ "github.com/go-sql-driver/mysql" // the driver that creates each test's database
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
)

// MariaDB is a running database server.
type MariaDB struct {
	*Daemon
	// Address is its host and port.
	Address   string
	databases atomic.Int64
}

// StartMariaDB runs mariadbd, or the MySQL that PrefixVariable names, until the test ends.
func StartMariaDB(t testing.TB, more ...string) *MariaDB {
	t.Helper()
	Need(t, "MariaDB")
	dir, port := TempDir(t), FreePort(t)
	options := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir}
	if os.Geteuid() == 0 {
		options = append(options, "--user=root")
	}
	server, installer, installation := "mariadbd", "mariadb-install-db", "--skip-test-db"
	if prefix := os.Getenv(PrefixVariable); prefix == "" {
		options = append(options, "--innodb-log-file-size=16M")
	} else {
		server = filepath.Join(prefix, "bin/mysqld")
		installer, installation = server, "--initialize-insecure"
		options = append(options, "--mysqlx=off", "--skip-log-bin", "--tls-version=")
	}
	_, err := process.Run(t.Context(), find(t, installer), append(options, installation)...)
	require.NoError(t, err)

	accounts := filepath.Join(dir, "accounts.sql")
	const grant = "CREATE USER IF NOT EXISTS ferry@'127.0.0.1' IDENTIFIED BY 'secret';\nGRANT ALL ON *.* TO ferry@'127.0.0.1';\n"
	require.NoError(t, os.WriteFile(accounts, []byte(grant), 0o600))
	options = append(options, "--bind-address=127.0.0.1", "--port="+port, "--skip-name-resolve",
		"--socket="+filepath.Join(dir, "socket"), "--init-file="+accounts)
	return &MariaDB{
		Daemon:  start(t, exec.Command(find(t, server), append(options, more...)...), dir, port),
		Address: "127.0.0.1:" + port,
	}
}

// NewDatabase creates an empty database and returns its URL.
func (m *MariaDB) NewDatabase(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("ferry%d", m.databases.Add(1))
	pool, err := sql.Open("mysql", "ferry:secret@tcp("+m.Address+")/")
	require.NoError(t, err)
	defer func() { _ = pool.Close() }()
	_, err = pool.ExecContext(t.Context(), "CREATE DATABASE "+name)
	require.NoError(t, err)
	return "mysql://ferry:secret@" + m.Address + "/" + name
}

// Engines returns, for each engine, a function that makes an empty database and returns its connection
// string. SQLite's string is empty, which selects the default file. Under -short SQLite is the only engine.
func Engines(t testing.TB) map[string]func(testing.TB) string {
	engines := map[string]func(testing.TB) string{"SQLite": func(testing.TB) string { return "" }}
	if !testing.Short() {
		engines["MariaDB"] = anyMariaDB(t).NewDatabase
	}
	return engines
}
