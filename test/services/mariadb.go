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

// StartMariaDB runs mariadbd until the test ends.
func StartMariaDB(t testing.TB) *MariaDB {
	t.Helper()
	dir, port := TempDir(t), FreePort(t)
	options := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir, "--innodb-log-file-size=16M"}
	if os.Geteuid() == 0 {
		options = append(options, "--user=root")
	}
	_, err := process.Run(t.Context(), find(t, "mariadb-install-db"), append(options, "--skip-test-db")...)
	require.NoError(t, err)

	accounts := filepath.Join(dir, "accounts.sql")
	require.NoError(t, os.WriteFile(accounts, []byte("GRANT ALL ON *.* TO ferry@'127.0.0.1' IDENTIFIED BY 'secret';\n"), 0o600))
	options = append(options, "--bind-address=127.0.0.1", "--port="+port, "--skip-name-resolve",
		"--socket="+filepath.Join(dir, "socket"), "--init-file="+accounts)
	return &MariaDB{Daemon: start(t, exec.Command(find(t, "mariadbd"), options...), dir, port), Address: "127.0.0.1:" + port}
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
