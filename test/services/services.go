// Package services starts the real servers that tests need, in temporary directories and on
// loopback. A server that is not installed fails the test. Not for import by other programs.
package services

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/process"
)

const startTimeout = 4 * time.Minute

// PrefixVariable is an environment variable that may name a conda prefix. That prefix's MySQL and RabbitMQ
// are then used instead of Debian's MariaDB and RabbitMQ.
const PrefixVariable = "FERRY_TEST_SERVERS"

// Need skips the test under `go test -short`, which leaves out all that needs another program or a long time.
func Need(t testing.TB, what string) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out tests that need " + what)
	}
}

// TempDir is t.TempDir with a path that is short enough for a socket.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "ferry-test-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// FreePort returns a loopback port that nothing listens on. The port lies below the kernel's ephemeral range,
// so that no outgoing connection takes it before its server has started. An abstract socket that is named
// after the port reserves it against other tests, in any process, until this test ends.
func FreePort(t testing.TB) string {
	t.Helper()
	for range 100 {
		port := strconv.Itoa(10000 + rand.IntN(20000))
		claim, err := net.Listen("unix", "@ferry-test-port-"+port)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			require.NoError(t, listener.Close())
			return port
		}
	}
	t.Fatal("found no free port")
	return ""
}

// Listens reports whether something accepts connections at a loopback address.
func Listens(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	return err == nil && conn.Close() == nil
}

func find(t testing.TB, program string) string {
	t.Helper()
	path, err := process.Find(program)
	require.NoError(t, err, "`make test` installs what the tests need")
	return path
}

// Daemon is a server's process.
type Daemon struct {
	cmd       *exec.Cmd
	dir, port string
	child     *process.Child
}

// start runs a server until the test ends.
func start(t testing.TB, cmd *exec.Cmd, dir, port string) *Daemon {
	t.Helper()
	d := &Daemon{cmd: cmd, dir: dir, port: port}
	t.Cleanup(func() {
		if d.child != nil {
			_ = d.child.Stop(20 * time.Second)
		}
	})
	d.Start(t)
	return d
}

// PID is the id of the server's present process.
func (d *Daemon) PID() int { return d.child.PID() }

// Kill ends the server with no warning.
func (d *Daemon) Kill(t testing.TB) {
	require.NoError(t, syscall.Kill(d.PID(), syscall.SIGKILL))
	<-d.child.Done()
}

// Start runs the server on the data that it has, and waits until it listens.
func (d *Daemon) Start(t testing.TB) {
	t.Helper()
	cmd, dir, port := &exec.Cmd{Path: d.cmd.Path, Args: d.cmd.Args, Env: d.cmd.Env}, d.dir, d.port
	logPath := filepath.Join(dir, filepath.Base(cmd.Path)+".log")
	log, err := os.Create(logPath)
	require.NoError(t, err)
	defer func() { _ = log.Close() }()
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	// Linux divides CPU time between sessions (autogroups), and each QEMU makes its own. The server gets one
	// too, so that it has an equal share.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	child, err := process.Start(cmd)
	require.NoError(t, err)
	d.child = child

	for deadline := time.After(startTimeout); !Listens("127.0.0.1:" + port); {
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-child.Done():
		case <-deadline:
		}
		output, _ := os.ReadFile(logPath)
		t.Fatalf("%s did not start:\n%s", cmd.Path, output)
	}
}
