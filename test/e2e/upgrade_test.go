//go:build compat

package e2e_test

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	. "github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/hypervisor"
	"github.com/ferry/ferry/test/release"
	"github.com/ferry/ferry/test/services"
)

func lastRelease(t *testing.T) string {
	program, err := release.Program()
	require.NoError(t, err)
	return program
}

// serve runs one role of a build of ferry until the test ends.
func serve(t *testing.T, program, role string, env ...string) *process.Child {
	cmd := exec.Command(program, "serve", role, "--config", "/dev/null")
	cmd.Stderr, cmd.Env = t.Output(), cleanEnv(append(env, "FERRY_LOG__LEVEL=warn")...)
	child, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { _ = child.Stop(time.Minute) })
	return child
}

func TestGuestsThatTheLastReleaseLeftResizedAndInMidMoveFinishUnderThis(t *testing.T) {
	t.Parallel()
	released := lastRelease(t)
	for engine, newDatabase := range services.Engines(t) {
		t.Run(engine, func(t *testing.T) {
			flags := []string{"--hosts", "2", "--set", "resize.same_host=never"}
			if url := newDatabase(t); url != "" {
				flags = append(flags, "--db", url)
			}
			// The cap keeps a move in its pre-copy for several seconds.
			c := newCloud(t, "cloud", append(flags, "--set", "transfer.bandwidth=200KiB/s")...)
			c.program = released
			c.start()
			image := c.addGuest("qcow2")
			resized := c.admin.Create("resized", "small", image, `, "host": "host1"`)
			moving := c.admin.Create("moving", "small", image, `, "host": "host1"`)
			resized.Settles("ACTIVE")
			moving.Settles("ACTIVE")
			checksums := map[string]string{resized.ID: booted(resized).Checksum, moving.ID: booted(moving).Checksum}
			resized.Does(ResizeTo("large"), "VERIFY_RESIZE")
			announced := guest.LastWrite(moving.Console())
			moving.Act(ResizeTo("large")).Want(http.StatusAccepted)
			Until(t, "the disk has a new layer for the pre-copy", func() bool { return len(c.chain("host1", moving)) > 2 })
			require.Equal(t, "RESIZE", moving.Show().Text("status"))
			require.NoError(t, syscall.Kill(c.child.PID(), syscall.SIGKILL))
			<-c.child.Done()

			c.program, c.flags = "", flags
			c.start()
			resized, moving = resized.As(c.admin), moving.As(c.admin)
			assert.Equal(t, "done", moving.Settles("VERIFY_RESIZE").Text("state"))
			moving.Does(Confirm, "ACTIVE")
			report := booted(moving)
			assert.Equal(t, []any{2, checksums[moving.ID]}, []any{report.CPUs, report.Checksum})
			assert.GreaterOrEqual(t, report.Writes, announced)
			c.runsOnOneOverlay("host2", moving)

			resized.Does(Revert, "ACTIVE")
			report = booted(resized)
			assert.Equal(t, []any{1, checksums[resized.ID]}, []any{report.CPUs, report.Checksum})
			c.runsOnOneOverlay("host1", resized)
			c.run("ferry", "doctor")
		})
	}
}

func TestAGuestMovesBetweenAnAgentOfTheLastReleaseAndOneOfThis(t *testing.T) {
	t.Parallel()
	released, scratch := lastRelease(t), t.TempDir()
	bus := rabbitMQ(t)
	c := startCloud(t, "--split", "--hosts", "1", "--db", mariaDB(t), "--bus", bus, "--set", "resize.same_host=never")
	daemon := hypervisor.Start(t, hypervisor.Options{})
	startAgent := func(program string) *process.Child {
		return serve(t, program, "compute", "FERRY_BUS__TRANSPORT_URL="+bus, "FERRY_IMAGES__URL="+c.admin.URL+"/image",
			"FERRY_COMPUTE__HOST=old", "FERRY_COMPUTE__STATE_PATH="+filepath.Join(scratch, "state"),
			"FERRY_TRANSFER__LISTEN=127.0.0.1:0",
			"FERRY_LIBVIRT__CONNECTION_URI="+daemon.URI, "FERRY_LIBVIRT__NETWORKING=user")
	}
	serve(t, released, "minion", "FERRY_MINION__ID=old", "FERRY_MINION__STATE_PATH="+filepath.Join(scratch, "minion"),
		"FERRY_MINION__MASTER="+c.read("run", "master.address"), "FERRY_MINION__SYSTEMCTL=/bin/false")
	old := startAgent(released)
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

	// The old minion takes a command and a script from the new master.
	Until(t, "its key is accepted", func() bool { _, err := c.try("ferry", "key", "accept", "old"); return err == nil })
	Until(t, "the old minion answers", func() bool {
		_, err := c.try("ferry", "run", "old", "test.ping")
		return err == nil
	})
	script := filepath.Join(scratch, "script")
	require.NoError(t, os.WriteFile(script, []byte(`echo "ran on $FERRY_MINION_ID"`), 0o600))
	c.run("ferry", "script", "add", "hello", script)
	assert.Contains(t, c.run("ferry", "run", "old", "script.run", "hello"), "ran on old")

	// The upgrade leaves the guest running, and its definition is not taken for a changed one.
	qemu := daemon.QEMU(s.ID)
	require.NoError(t, old.Stop(time.Minute))
	startAgent(ferryCommand(t).Path)
	Until(t, "the new agent answers", func() bool { _, err := c.try("ferry", "doctor"); return err == nil })
	assert.Equal(t, qemu, daemon.QEMU(s.ID))
	does(Migrate, "VERIFY_RESIZE", "host1", 5)
	s.Does(Confirm, "ACTIVE")
}
