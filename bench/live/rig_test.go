//go:build bench

// This benchmark times live migrations of real guests beside their baselines. docs/performance.md gives the
// method.
package live_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

const (
	mib = 1 << 20
	// linkRate is 1 Gbit/s, in bytes.
	linkRate = 125e6
)

func TestMain(m *testing.M) { bridged.Main(m, guest.Stream, guest.Records) }

type rig struct {
	*bridged.Cloud
	// noise is a file of random bytes, far longer than any compressor's window.
	noise string
}

// newRig limits loopback, and so the link between the hosts, to 1 Gbit/s. The guests' bridge is not limited.
func newRig(t *testing.T) *rig {
	r := &rig{bridged.Start(t, "../../bin/ferry"), measure.Noise(t)}
	r.Run("tc", "qdisc", "replace", "dev", "lo", "root", "tbf", "rate", "1gbit", "burst", "1mb", "latency", "20ms")
	return r
}

func other(host string) string { return map[string]string{"host1": "host2", "host2": "host1"}[host] }

func (r *rig) overlay(s apitest.Server) string {
	found, _ := filepath.Glob(r.Path("hosts", s.Host(), "state/instances", s.ID+".*", "root.qcow2"))
	require.Len(r.T, found, 1)
	return found[0]
}

// server boots a guest that writes 2 MiB a second, whose overlay has this much incompressible data beyond the
// guest's own. Both hosts have its base.
func (r *rig) server(sizeMiB int) apitest.Server {
	s := r.Boot(guest.Stream)
	s.Does(apitest.Stop, "SHUTOFF")
	s.Does(apitest.Migrate, "VERIFY_RESIZE")
	s.Does(apitest.Confirm, "SHUTOFF")
	measure.Fill(r.T, r.overlay(s), r.noise, 1024, sizeMiB)
	s.Does(apitest.Start, "ACTIVE")
	bridged.Booted(s)
	return s
}

// bytesToMove is the size of a guest's overlay and of the pages of its memory that are not zero.
func (r *rig) bytesToMove(s apitest.Server) float64 {
	dump := filepath.Join(r.T.TempDir(), "memory")
	r.Virsh(s.Host(), "qemu-monitor-command", s.ID,
		fmt.Sprintf(`{"execute": "pmemsave", "arguments": {"val": 0, "size": %d, "filename": %q}}`, 128*mib, dump))
	memory, err := os.ReadFile(dump)
	var stat syscall.Stat_t
	require.NoError(r.T, errors.Join(err, os.Remove(dump), syscall.Stat(r.overlay(s), &stat)))
	used, zeros := 0, make([]byte, 4096)
	for page := range slices.Chunk(memory, len(zeros)) {
		if !bytes.Equal(page, zeros) {
			used += len(page)
		}
	}
	return float64(stat.Blocks*512) + float64(used)
}

func (r *rig) longestGap(address netip.Addr, fn func()) float64 {
	return measure.LongestGap(r.T, "", address, fn)
}

func (r *rig) number(text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(r.T, err)
	return value
}

// ends waits for a move with few requests, since those share the two processors with it.
func ends(s apitest.Server, during string) {
	for s.Show().Text("status") == during {
		time.Sleep(100 * time.Millisecond)
	}
}

func median[T any](samples []T, of func(T) float64) float64 {
	var values []float64
	for _, sample := range samples {
		values = append(values, of(sample))
	}
	slices.Sort(values)
	return values[len(values)/2]
}
