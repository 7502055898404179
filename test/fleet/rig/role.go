package rig

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/process"
)

// Role is a service that runs in the test's process after Start, or in one of its own after Spawn.
type Role struct {
	Config config.Config
	// Log is the file that a spawned process writes to.
	Log string

	t     *testing.T
	cloud *Cloud
	role  serve.Role
	child *process.Child
	stop  func()
}

func (c *Cloud) role(t *testing.T, role serve.Role, cfg config.Config) *Role {
	r := &Role{Config: cfg, t: t, cloud: c, role: role, stop: func() {}}
	t.Cleanup(r.Stop)
	return r
}

// Name returns a minion's id.
func (r *Role) Name() string { return r.Config.Minion.ID }

func (r *Role) statePath() string {
	if r.role == serve.Minion {
		return r.Config.Minion.StatePath
	}
	return r.Config.Master.StatePath
}

// Identity is a master's or a minion's key.
func (r *Role) Identity() protocol.Identity {
	identity, err := protocol.LoadIdentity(r.statePath())
	require.NoError(r.t, err)
	return identity
}

// Key names a minion's key.
func (r *Role) Key() client.KeyRef {
	return client.KeyRef{Name: r.Name(), Fingerprint: r.Identity().Fingerprint}
}

// Start runs the role in this process.
func (r *Role) Start() *Role {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	cfg, log := r.Config, serve.NewLogger(r.t.Output(), r.Config.Log)
	running.Go(func() { assert.NoError(r.t, r.role.Run(ctx, cfg, r.cloud.Backends, log)) })
	r.stop = func() { cancel(); running.Wait() }
	return r
}

// Ferry prepares a ferry command. If program is empty, the test's own executable acts as ferry.
func Ferry(t *testing.T, program string, args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(cmp.Or(program, self), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "OS_") })
	cmd.Env = append(cmd.Env, asFerry+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Spawn runs `ferry serve` for the role.
func (r *Role) Spawn(flags ...string) *Role {
	settings, err := r.Config.TOML()
	require.NoError(r.t, err)
	path := r.statePath() + ".toml"
	require.NoError(r.t, os.WriteFile(path, settings, 0o600))
	r.Log = r.statePath() + ".log"
	log, err := os.OpenFile(r.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(r.t, err)
	defer func() { _ = log.Close() }()
	cmd := Ferry(r.t, r.cloud.Program, append([]string{"serve", string(r.role), "--config", path}, flags...)...)
	cmd.Stdout, cmd.Stderr = log, log
	child, err := process.Start(cmd)
	require.NoError(r.t, err)
	r.child, r.stop = child, func() {
		// A process that is stopped while it starts has no signal handler yet, so SIGTERM terminates it.
		err := child.Stop(time.Minute)
		if err != nil && !strings.Contains(err.Error(), "terminated") {
			r.t.Errorf("the %s did not stop cleanly: %v\n%s", r.role, err, r.Logged())
		}
	}
	return r
}

// Logged is what a spawned process has written.
func (r *Role) Logged() string {
	text, err := os.ReadFile(r.Log)
	require.NoError(r.t, err)
	return string(text)
}

// PID is a spawned process's id.
func (r *Role) PID() int { return r.child.PID() }

// Signal signals a spawned process.
func (r *Role) Signal(signal syscall.Signal) {
	require.NoError(r.t, syscall.Kill(r.PID(), signal), r.Log)
}

// Kill ends a spawned process with no warning.
func (r *Role) Kill() {
	r.Signal(syscall.SIGKILL)
	<-r.child.Done()
	r.stop = func() {}
	assert.NotContains(r.t, r.Logged(), "DATA RACE")
}

// Stop ends the role as SIGTERM does.
func (r *Role) Stop() {
	r.stop()
	r.stop = func() {}
}

// MemoryKiB is a field of a spawned process's /proc/PID/status, such as VmRSS.
func (r *Role) MemoryKiB(field string) (kib int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.PID()))
	require.NoError(r.t, err)
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &kib)
	require.NoError(r.t, err)
	return kib
}
