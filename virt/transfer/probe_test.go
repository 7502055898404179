package transfer_test

import (
	"context"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/transfer"
)

const inOwnNetwork = "FERRY_TEST_IN_OWN_NETWORK"

// The test runs itself again in a network of its own, which has an address that is not a loopback one.
func TestAProbeTellsAStoppedAgentFromADeadMachine(t *testing.T) {
	if os.Getenv(inOwnNetwork) == "" {
		if os.Geteuid() != 0 {
			t.Skip("it needs root, for its network namespace")
		}
		cmd := exec.CommandContext(t.Context(), "sh", "-ec",
			`ip link set lo up; ip address add 192.0.2.1/32 dev lo; exec "$@"`,
			"sh", os.Args[0], "-test.run", t.Name())
		cmd.Env = append(os.Environ(), inOwnNetwork+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET}
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return
	}
	server, err := transfer.NewServer(filepath.Join(t.TempDir(), "key.pem"), time.Second, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:7000")
	require.NoError(t, err)
	go server.Serve(t.Context(), listener)
	for _, c := range []struct {
		what, address, key string
		answers            bool
	}{
		{"an agent", "127.0.0.1:7000", server.Fingerprint, true},
		{"another agent on this machine", "127.0.0.1:7000", "other", false},
		{"a stopped agent on this machine", "127.0.0.1:7001", server.Fingerprint, false},
		{"a machine whose agent has stopped", "192.0.2.1:7001", server.Fingerprint, true},
		{"a machine that cannot be reached", "192.0.2.2:7001", server.Fingerprint, false},
	} {
		ctx, cancel := context.WithTimeout(t.Context(),
			map[bool]time.Duration{true: time.Minute}[c.answers]+100*time.Millisecond)
		peer := wire.Peer{Address: c.address, Fingerprint: c.key}
		assert.Equal(t, c.answers, transfer.Probe(ctx, peer, 30*time.Millisecond), c.what)
		cancel()
	}
}
