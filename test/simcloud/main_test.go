package simcloud_test

import (
	"context"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/schema"
	"github.com/ferry/ferry/test/services"
)

func TestMain(m *testing.M) {
	services.QuickChecks(3)
	// These tests mostly wait, so by default more of them run at once than there are processors.
	_ = flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0)))
	os.Exit(services.RunSharing(m))
}

// migratedSQLite is the content of a database file on which every migration has run.
var migratedSQLite = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "ferry-test-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "ferry.db")
	database, err := db.Open(context.Background(), "sqlite://"+path)
	if err != nil {
		return nil, err
	}
	_, err = schema.Migrate(context.Background(), database)
	if err := errors.Join(err, database.Close()); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

// newSQLite copies migratedSQLite into dir, and returns the connection string.
func newSQLite(t *testing.T, dir string) string {
	content, err := migratedSQLite()
	require.NoError(t, err)
	path := filepath.Join(dir, "ferry.db")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return "sqlite://" + path
}
