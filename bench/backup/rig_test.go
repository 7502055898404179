//go:build bench

// This benchmark times backups and snapshots of real guests beside their baselines. docs/performance.md gives the
// method.
package backup_test

import (
	"flag"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

const (
	mib = 1 << 20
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
	return &rig{bridged.Start(t, "../../bin/ferry", flags...), measure.Noise(t)}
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
	measure.Fill(r.T, r.overlay(s), r.noise, dataStartMiB, sizeMiB)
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
	return measure.Seconds(fn)
}
