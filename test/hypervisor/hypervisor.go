// Package hypervisor gives a test a libvirtd of its own, without a cloud around it.
package hypervisor

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/libvirtd"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/services"
)

// Host is a running libvirtd.
type Host struct {
	t   *testing.T
	URI string
	// PID is the daemon's process id.
	PID int
	dir string
}

// Options configure the daemon.
type Options struct {
	// System runs the daemon as the real root, so that it can plug guests into bridges.
	System bool
	// Prepare, if set, may change the daemon's directory and command before it starts.
	Prepare func(dir string, cmd *exec.Cmd)
}

// probes holds the first daemon's cache of QEMU's capabilities, which saves each later daemon some seconds.
var probes struct {
	sync.Mutex
	files map[string][]byte
}

// Start runs a daemon until the test ends, and then ends its guests too.
func Start(t *testing.T, options Options) *Host {
	services.Need(t, "libvirtd")
	dir := t.TempDir()
	daemon, err := libvirtd.Prepare(dir, options.System)
	require.NoError(t, err)
	h, cmd := &Host{t: t, URI: daemon.URI(), dir: dir}, daemon.Command()
	if options.Prepare != nil {
		options.Prepare(dir, cmd)
	}
	probes.Lock()
	defer probes.Unlock()
	cache := filepath.Join(dir, "cache/libvirt/qemu/cache/capabilities")
	require.NoError(t, os.MkdirAll(cache, 0o700))
	for name, content := range probes.files {
		require.NoError(t, os.WriteFile(filepath.Join(cache, name), content, 0o600))
	}
	child, err := process.Start(cmd)
	require.NoError(t, err)
	h.PID = child.PID()
	t.Cleanup(func() {
		running, _ := h.Try("list", "--uuid")
		for _, id := range strings.Fields(running) {
			h.Virsh("destroy", id)
		}
		_ = child.Stop(time.Minute)
		assert.NoError(t, daemon.Unlink())
	})
	require.Eventually(t, func() bool { _, err := h.Try("capabilities"); return err == nil },
		4*time.Minute, 50*time.Millisecond)
	if probes.files == nil && !options.System {
		probes.files = map[string][]byte{}
		entries, _ := os.ReadDir(cache)
		for _, entry := range entries {
			probes.files[entry.Name()], _ = os.ReadFile(filepath.Join(cache, entry.Name()))
		}
	}
	return h
}

// Config returns a driver's settings for this daemon. Its guests are emulated and use user-mode networking.
func (h *Host) Config() config.Libvirt {
	cfg := config.Default().Libvirt
	cfg.ConnectionURI, cfg.VirtType, cfg.Networking = h.URI, "qemu", "user"
	return cfg
}

// Try runs virsh.
func (h *Host) Try(args ...string) (string, error) {
	output, err := process.Output(exec.Command("virsh", slices.Concat([]string{"-q", "-c", h.URI}, args)...))
	return strings.TrimSpace(output), err
}

// Virsh is Try for a command that must succeed.
func (h *Host) Virsh(args ...string) string {
	h.t.Helper()
	output, err := h.Try(args...)
	require.NoError(h.t, err, args)
	return output
}

// QEMU returns the PID of a running domain's QEMU.
func (h *Host) QEMU(id string) int {
	text, err := os.ReadFile(filepath.Join(h.dir, "run/libvirt/qemu/run", h.Virsh("domname", id)+".pid"))
	require.NoError(h.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(h.t, err)
	return pid
}

// File writes a file for virsh to read.
func (h *Host) File(content string) string {
	path := filepath.Join(h.t.TempDir(), "input.xml")
	require.NoError(h.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
