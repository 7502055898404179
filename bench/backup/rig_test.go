//go:build bench

// This benchmark times backups and snapshots of real guests beside their baselines. docs/performance.md gives the
// method.
package backup_test

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

const (
	mib      = 1 << 20
	noiseMiB = 64
	// dataStartMiB is where a server's added data begins, beyond the guest's own partitions.
	dataStartMiB = 1024
)

var largeMiB = flag.Int("large", 4096, "the data of the large disk in MiB; the targets are for the default")

func TestMain(m *testing.M) {
	bridged.Main(m, guest.Idle, guest.Busy, guest.Stream, guest.Records, guest.Agent)
}

type rig struct {
	*bridged.Cloud
	// noise is a file of random bytes, far longer than any compressor's window.
	noise string
}

func newRig(t *testing.T, flags ...string) *rig {
	r := &rig{bridged.Start(t, "../../bin/ferry", flags...), filepath.Join(t.TempDir(), "noise")}
	noise := make([]byte, noiseMiB*mib)
	_, _ = rand.Read(noise)
	require.NoError(t, os.WriteFile(r.noise, noise, 0o600))
	return r
}

func (r *rig) overlay(s apitest.Server) string {
	found, _ := filepath.Glob(r.Path("hosts", s.Host(), "state/instances", s.ID+".*", "root.qcow2"))
	require.Len(r.T, found, 1)
	return found[0]
}

// server boots a guest whose overlay has this much incompressible data beyond the guest's own.
func (r *rig) server(workload guest.Workload, sizeMiB int) apitest.Server {
	s := r.Boot(workload)
	s.Does(apitest.Stop, "SHUTOFF")
	args := []string{"-f", "qcow2"}
	for at := 0; at < sizeMiB; at += noiseMiB {
		args = append(args, "-c",
			fmt.Sprintf("write -q -s %s %dM %dM", r.noise, dataStartMiB+at, min(noiseMiB, sizeMiB-at)))
	}
	r.Run("qemu-io", append(args, "-c", "flush", r.overlay(s))...)
	s.Does(apitest.Start, "ACTIVE")
	bridged.Booted(s)
	return s
}

func (r *rig) number(text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(r.T, err)
	return value
}

// seconds times fn, once the machine has written out what came before.
func (r *rig) seconds(fn func()) float64 {
	r.Run("sync", "-f", r.noise)
	began := time.Now()
	fn()
	return time.Since(began).Seconds()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func check(t *testing.T, what string, ratio, most float64) {
	t.Helper()
	t.Logf("%s: %.3f, at most %.2f", what, ratio, most)
	assert.LessOrEqual(t, ratio, most, what)
}
