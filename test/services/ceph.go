package services

import (
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/ceph"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/process"
)

// Ceph is a private cluster of one node.
type Ceph struct {
	// Settings are those of a host that uses it.
	Settings config.Ceph
	daemons  []*process.Child
}

// StartCeph runs a cluster until the test ends.
func StartCeph(t testing.TB) *Ceph {
	Need(t, "Ceph")
	dir := filepath.Join(TempDir(t), "ceph")
	c := &Ceph{Settings: ceph.Settings(dir)}
	require.NoError(t, ceph.Start(t.Context(), dir, func(_ string, command func() *exec.Cmd) {
		child, err := process.Start(command())
		require.NoError(t, err)
		c.daemons = append(c.daemons, child)
		t.Cleanup(func() { _ = child.Stop(0) })
	}))
	return c
}

// Signal sends a signal to the monitor and the OSD. SIGSTOP makes the cluster silent.
func (c *Ceph) Signal(t testing.TB, signal syscall.Signal) {
	for _, daemon := range c.daemons {
		require.NoError(t, syscall.Kill(daemon.PID(), signal))
	}
}
