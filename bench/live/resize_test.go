//go:build bench

package live_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

const (
	resizeRuns = 5
	addedMiB   = 256
)

// untilItUses times fn, and the guest until it says that it has two processors and at least this much memory. It
// reads the log's file, so that asking costs the cloud nothing.
func (r *rig) untilItUses(s apitest.Server, memoryMiB int, fn func()) float64 {
	began := time.Now()
	fn()
	for ; ; time.Sleep(10 * time.Millisecond) {
		require.Less(r.T, time.Since(began), 3*time.Minute)
		logs, _ := filepath.Glob(r.Path("hosts/*/state/instances", s.ID+".*", "console.log"))
		for _, path := range logs {
			log, _ := os.ReadFile(path)
			if size := guest.LastSize(string(log)); size.CPUs == 2 && size.MemoryMiB >= memoryMiB {
				return time.Since(began).Seconds()
			}
		}
	}
}

// residentMiB is the memory that a guest's QEMU takes on its host.
func (r *rig) residentMiB(s apitest.Server) float64 {
	_, after, _ := strings.Cut(r.Virsh(s.Host(), "dommemstat", s.ID), "rss ")
	return r.number(strings.Fields(after)[0]) / 1024
}

// An emulated guest cannot give a vCPU back, so each run begins with a fresh boot.
func TestLiveResizesBesideTheirBaselines(t *testing.T) {
	r := newRig(t)
	r.Admin.NewFlavor("before", `"vcpus": 1, "ram": 512, "disk": 8`)
	r.Admin.NewFlavor("after", `"vcpus": 2, "ram": 768, "disk": 8`)
	s := r.BootAs(guest.Records, "before")
	grown, address := bridged.Booted(s).MemoryMiB+addedMiB, bridged.Address(s)
	var live, bare, gaps, bareGaps []float64
	for range resizeRuns {
		gaps = append(gaps, r.longestGap(address, func() {
			live = append(live, r.untilItUses(s, grown, func() { s.ResizeLive("after", "").Want(http.StatusAccepted) }))
		}))
		s.Settles("VERIFY_RESIZE")
		s.Succeeds(s.Decide("revert", `{"restart": true}`), "ACTIVE")
		bridged.Booted(s)

		host := s.Host()
		bareGaps = append(bareGaps, r.longestGap(address, func() {
			bare = append(bare, r.untilItUses(s, grown, func() {
				r.Virsh(host, fmt.Sprintf("update-memory-device %s --requested-size %dMiB --live; setvcpus %[1]s 2 --live",
					s.ID, addedMiB))
			}))
		}))
		s.Does(apitest.HardReboot, "ACTIVE")
		bridged.Booted(s)
	}
	cold := repeat(longRuns, func() float64 {
		took := r.untilItUses(s, 0, func() { s.Act(apitest.ResizeTo("after")).Want(http.StatusAccepted) })
		s.Settles("VERIFY_RESIZE")
		s.Does(apitest.Revert, "ACTIVE")
		bridged.Booted(s)
		return took
	})
	s.Delete()
	// This guest has no headroom for memory, and so migrates with the shortest pause.
	moving := r.Boot(guest.Records)
	migrationGaps := repeat(resizeRuns, func() float64 {
		return r.longestGap(bridged.Address(moving), func() { moving.Does(apitest.MigrateLive, "ACTIVE") })
	})

	of := func(samples []float64) float64 { return median(samples, func(x float64) float64 { return x }) }
	t.Logf("seconds until the guest uses its new size: live %.3f, bare virsh %.3f, cold %.3f", live, bare, cold)
	t.Logf("longest gaps: resize %.3f, bare virsh %.3f, migration %.3f", gaps, bareGaps, migrationGaps)
	measure.AtMost(t, "the time against bare virsh's", of(live)/of(bare), 1.5)
	measure.AtMost(t, "the time against a cold resize's", of(live)/of(cold), 1.0/5)
	measure.AtMost(t, "the gap against a live migration's", of(gaps)/of(migrationGaps), 1)
}

func TestWhatHeadroomCosts(t *testing.T) {
	r := newRig(t)
	r.Admin.NewFlavor("roomy", `"vcpus": 1, "ram": 512, "disk": 8`)
	path, err := guest.Image(t.Context(), guest.Stream, t.Output())
	require.NoError(t, err)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	var usable []int
	for _, headroom := range []string{"false", "true"} {
		image, _ := r.Admin.Upload(`{"name": "guest", "disk_format": "qcow2", "ferry_headroom": "`+headroom+`"}`, content)
		s := r.Admin.Boot("roomy", image)
		bridged.Booted(s)
		boots := repeat(longRuns, func() float64 {
			s.Does(apitest.Stop, "SHUTOFF")
			began := time.Now()
			s.Does(apitest.Start, "ACTIVE")
			bridged.Booted(s)
			return time.Since(began).Seconds()
		})
		usable = append(usable, bridged.Booted(s).MemoryMiB)
		t.Logf("headroom %s: the guest has %d MiB, its QEMU takes %.0f MiB, and it boots in %.1f s",
			headroom, usable[len(usable)-1], r.residentMiB(s), boots)
		s.Delete()
	}
	assert.LessOrEqual(t, usable[0]-usable[1], 72, "headroom costs the guest its bounce buffer, and little more")
}

func TestARevertSendsBackOnlyWhatHasChanged(t *testing.T) {
	const scattered, runMiB = 256, 48
	r := newRig(t)
	s := r.server(1024)
	s.Does(apitest.Stop, "SHUTOFF")
	s.Does(apitest.Migrate, "VERIFY_RESIZE")
	// The noise starts at another place in each block than it does in the data that it replaces.
	args := []string{"-f", "qcow2", "-c", fmt.Sprintf("write -q -s %s 1025M %dM", r.noise, runMiB)}
	for i := range scattered {
		args = append(args, "-c", fmt.Sprintf("write -q -s %s %dk 64k", r.noise, 1100<<10+i*3<<10+64))
	}
	r.Run("qemu-io", append(args, "-c", "flush", r.overlay(s))...)
	newer := filepath.Join(t.TempDir(), "newer.qcow2")
	r.Run("cp", r.overlay(s), newer)

	began := time.Now()
	s.Succeeds(s.Decide("revert", `{"keep_writes": true}`), "SHUTOFF")
	took := time.Since(began)
	r.Run("qemu-img", "compare", newer, r.overlay(s))
	sent, err := strconv.Atoi(s.Move().Text("bytes_returned"))
	require.NoError(t, err)
	changed := runMiB*mib + scattered*64<<10
	t.Logf("%d bytes were sent for %d changed, in %s", sent, changed, took.Round(10*time.Millisecond))
	measure.AtMost(t, "the bytes sent, less 1 MiB, against those changed", float64(sent-mib)/float64(changed), 1.1)
}
