//go:build compat

package e2e_test

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/hypervisor"
)

// lastRelease is the commit of the release with schema 7.
const lastRelease = "db2d7a2d40881885b42f0c188e072b4dfe5f088b"

func TestAGuestMovesBetweenAnAgentOfTheLastReleaseAndOneOfThis(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	_, err := process.Run(t.Context(), "sh", "-ec",
		`git -C ../.. archive "$1" | tar -xC "$0"; cd "$0"; CGO_ENABLED=0 go build -trimpath -o old ./cmd/ferry`,
		scratch, lastRelease)
	require.NoError(t, err)
	bus := rabbitMQ(t)
	c := startCloud(t, "--split", "--hosts", "1", "--db", mariaDB(t), "--bus", bus, "--set", "resize.same_host=never")
	daemon := hypervisor.Start(t, hypervisor.Options{})
	startAgent := func(program string) *process.Child {
		cmd := exec.Command(program, "serve", "compute", "--config", "/dev/null")
		cmd.Stderr, cmd.Env = t.Output(), cleanEnv("FERRY_BUS__TRANSPORT_URL="+bus,
			"FERRY_IMAGES__URL="+c.admin.URL+"/image",
			"FERRY_COMPUTE__HOST=old", "FERRY_COMPUTE__STATE_PATH="+filepath.Join(scratch, "state"),
			"FERRY_TRANSFER__LISTEN=127.0.0.1:0",
			"FERRY_LIBVIRT__CONNECTION_URI="+daemon.URI, "FERRY_LIBVIRT__NETWORKING=user", "FERRY_LOG__LEVEL=warn")
		agent, err := process.Start(cmd)
		require.NoError(t, err)
		t.Cleanup(func() { _ = agent.Stop(time.Minute) })
		return agent
	}
	old := startAgent(filepath.Join(scratch, "old"))
	Until(t, "the old agent registers", func() bool { return c.admin.Get("/ferry/v1/hosts/old").Status == http.StatusOK })
	s := c.admin.Create("server", "small", c.addGuest("qcow2"), `, "host": "old"`)
	s.Settles("ACTIVE")
	first := booted(s)
	does := func(action, status, host string, boot int) {
		announced := guest.LastWrite(s.Console())
		s.Does(action, status)
		report := booted(s)
		assert.Equal(t, []any{host, boot, first.Checksum}, []any{s.Host(), report.Boot, report.Checksum})
		assert.True(t, report.Writes >= announced || action == Revert)
	}

	does(ResizeTo("large"), "VERIFY_RESIZE", "host1", 2)
	does(Revert, "ACTIVE", "old", 2)
	does(Migrate, "VERIFY_RESIZE", "host1", 3)
	s.Does(Confirm, "ACTIVE")
	does(ResizeTo("large"), "VERIFY_RESIZE", "old", 4)
	s.Does(Confirm, "ACTIVE")
	c.run("ferry", "doctor")

	// The upgrade leaves the guest running, and its definition is not taken for a changed one.
	qemu := daemon.QEMU(s.ID)
	require.NoError(t, old.Stop(time.Minute))
	startAgent(ferryCommand(t).Path)
	Until(t, "the new agent answers", func() bool { _, err := c.try("ferry", "doctor"); return err == nil })
	assert.Equal(t, qemu, daemon.QEMU(s.ID))
	does(Migrate, "VERIFY_RESIZE", "host1", 5)
	s.Does(Confirm, "ACTIVE")
}
