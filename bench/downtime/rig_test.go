//go:build bench

// This benchmark times moves of real guests beside their baselines. docs/performance.md gives the method.
package downtime_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/release"
	"github.com/ferry/ferry/test/services"
)

const (
	mib  = 1 << 20
	runs = 3
)

// TestMain gives the benchmark a network and a /run of its own, so that it shapes no real link.
func TestMain(m *testing.M) {
	// The guests and the last release are built first: that needs the real network.
	for _, workload := range []guest.Workload{guest.Idle, guest.Stream} {
		if _, err := guest.Image(context.Background(), workload, os.Stderr); err != nil {
			log.Fatal(err)
		}
	}
	if _, err := release.Program(); err != nil {
		log.Fatal(err)
	}
	os.Exit(services.RunIsolated(m, syscall.CLONE_NEWNET|syscall.CLONE_NEWNS))
}

// rig is a `ferry dev` of two hosts.
type rig struct {
	t     *testing.T
	dir   string
	dev   *process.Child
	admin apitest.User
	// noise is a file of random bytes, far longer than any compressor's window.
	noise string
	// shared is compute.instances_path, if that is set.
	shared string
}

const thisBuild = "../../bin/ferry"

func newRig(t *testing.T, shared string, flags ...string) *rig {
	return newRigOf(t, thisBuild, shared, flags...)
}

func newRigOf(t *testing.T, program, shared string, flags ...string) *rig {
	r := &rig{t: t, dir: t.TempDir(), shared: shared}
	r.run("ip", "link", "set", "lo", "up")
	r.noise = r.path("noise")
	noise := make([]byte, noiseMiB*mib)
	_, _ = rand.Read(noise)
	require.NoError(t, os.WriteFile(r.noise, noise, 0o600))

	address := "127.0.0.1:" + services.FreePort(t)
	cmd := exec.Command(program, "dev", "--listen", address, "--dir", r.path("cloud"), "--hosts",
		"2", "--set", "log.level=warn", "--set", "compute.instances_path="+shared)
	cmd.Args = append(cmd.Args, flags...)
	cmd.Stderr = t.Output()
	var err error
	r.dev, err = process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.dev.Stop(time.Minute)) })
	apitest.Until(t, "the cloud is ready", func() bool { _, err := os.Stat(r.path("cloud/openrc")); return err == nil })
	r.admin = apitest.Login(t, "http://"+address, "admin", r.read(r.path("cloud/admin-password")))
	r.admin.NewFlavor("bench", `"vcpus": 1, "ram": 128, "disk": 8`)
	return r
}

func (r *rig) path(parts ...string) string { return filepath.Join(r.dir, filepath.Join(parts...)) }

func (r *rig) read(path string) string {
	content, err := os.ReadFile(path)
	require.NoError(r.t, err)
	return string(content)
}

func (r *rig) run(program string, args ...string) {
	r.t.Helper()
	output, err := process.Run(r.t.Context(), program, args...)
	require.NoError(r.t, err, output)
}

// shape limits loopback, and so the link between the hosts, to 1 Gbit/s.
func (r *rig) shape() {
	r.run("tc", "qdisc", "add", "dev", "lo", "root", "tbf", "rate", "1gbit", "burst", "1mb", "latency", "20ms")
}

const noiseMiB = 64

// fill writes incompressible data to a disk, from its second GiB on, where the guest has none.
func (r *rig) fill(format, path string, sizeMiB int) {
	args := []string{"-f", format}
	for at := 0; at < sizeMiB; at += noiseMiB {
		args = append(args, "-c", fmt.Sprintf("write -q -s %s %dM %dM", r.noise, 1024+at, min(noiseMiB, sizeMiB-at)))
	}
	r.run("qemu-io", append(args, "-c", "flush", path)...)
}

// stoppedServer boots a server once, stops it, and fills its overlay.
func (r *rig) stoppedServer(workload guest.Workload, sizeMiB int) apitest.Server {
	image, err := guest.Image(r.t.Context(), workload, r.t.Output())
	require.NoError(r.t, err)
	s := r.admin.Boot("bench", r.admin.NewImage("qcow2", []byte(r.read(image))))
	r.awaitWorkload(s)
	s.Does(apitest.Stop, "SHUTOFF")
	r.fill("qcow2", r.file(s.Host(), s, "root.qcow2"), sizeMiB)
	return s
}

func (r *rig) awaitWorkload(s apitest.Server) {
	report, err := guest.Await(r.t.Context(), func(context.Context) (string, error) { return s.Console(), nil })
	require.NoError(r.t, err)
	require.Equal(r.t, "ok", report.Data)
}

func (r *rig) file(host string, s apitest.Server, name string) string {
	found, _ := filepath.Glob(filepath.Join(cmp.Or(r.shared, r.path("cloud/hosts", host, "state/instances")),
		s.ID+".*", name))
	require.Len(r.t, found, 1)
	return found[0]
}

func (r *rig) allocated(path string) float64 {
	var stat syscall.Stat_t
	require.NoError(r.t, syscall.Stat(path, &stat))
	return float64(stat.Blocks * 512)
}

// cpuSeconds returns the CPU time of the cloud's process, including that of its children that have exited.
func (r *rig) cpuSeconds() (seconds float64) {
	_, stat, _ := strings.Cut(r.read(fmt.Sprintf("/proc/%d/stat", r.dev.PID())), ") ")
	const ticksPerSecond = 100
	for _, field := range strings.Fields(stat)[11:15] { // utime, stime, cutime, cstime
		seconds += number(r.t, field) / ticksPerSecond
	}
	return seconds
}

// peakMiB is the most memory that the cloud's process, with both agents in it, has ever had.
func (r *rig) peakMiB() float64 {
	status := r.read(fmt.Sprintf("/proc/%d/status", r.dev.PID()))
	return number(r.t, regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(status)[1]) / 1024
}

func number(t *testing.T, text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(t, err)
	return value
}

func timed(fn func()) (seconds float64) {
	began := time.Now()
	fn()
	return time.Since(began).Seconds()
}

func median[T any](samples []T, of func(T) float64) float64 {
	values := make([]float64, len(samples))
	for i, sample := range samples {
		values[i] = of(sample)
	}
	slices.Sort(values)
	return values[len(values)/2]
}
