//go:build bench

// This benchmark measures standbys and failovers of real guests. docs/performance.md gives the method.
package failover_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

const (
	mib       = 1 << 20
	blockSize = 64 << 10
	// interval is the default of replication.interval.
	interval = 5 * time.Second
)

func TestMain(m *testing.M) { bridged.Main(m, guest.Idle, guest.Busy, guest.Logged, guest.Flood) }

func start(t *testing.T, flags ...string) *bridged.Cloud {
	return bridged.Start(t, "../../bin/ferry", flags...)
}

func atLeast(t *testing.T, what string, value, least float64) {
	t.Helper()
	t.Logf("%s: %.3f, at least %.2f", what, value, least)
	assert.GreaterOrEqual(t, value, least, what)
}

// file finds a file of the server's only copy on its host.
func file(c *bridged.Cloud, s apitest.Server, name string) string {
	found, _ := filepath.Glob(c.Path("hosts", s.Host(), "state/instances", s.ID+".*", name))
	require.Len(c.T, found, 1)
	return found[0]
}
