//go:build bench

// This benchmark measures volumes with real guests. docs/performance.md gives the method.
package volumes_test

import (
	"net/http"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

func TestMain(m *testing.M) { bridged.Main(m, guest.Idle, guest.Stream, guest.Records) }

func number(t *testing.T, text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(t, err)
	return value
}

// await polls often, since the waits are short.
func await(t *testing.T, show func() apitest.Reply, status string) {
	for began := time.Now(); show().Text("status") != status; time.Sleep(5 * time.Millisecond) {
		require.Less(t, time.Since(began), 5*time.Minute, "%s", show().Body)
	}
}

func TestAttachAndDetachBesideBareVirsh(t *testing.T) {
	const runs, settle = 21, 500 * time.Millisecond
	c := bridged.Start(t, "../../bin/ferry")
	s := c.Boot(guest.Idle)
	v := c.Admin.NewVolume(`"size": 1`)
	s.Attach(v) // This brings it to the server's host.
	s.Detach(v)
	bare := filepath.Join(t.TempDir(), "bare.qcow2")
	c.Run("qemu-img", "create", "-f", "qcow2", bare, "1G")

	var attach, detach, bareAttach, bareDetach []float64
	sample := func(into *[]float64, fn func()) {
		time.Sleep(settle) // The guest is still busy with the last change.
		*into = append(*into, measure.Seconds(fn))
	}
	for range runs {
		sample(&attach, func() { s.AskToAttach(v, "").Want(http.StatusOK); await(t, v.Show, "in-use") })
		sample(&detach, func() { s.AskToDetach(v).Want(http.StatusAccepted); await(t, v.Show, "available") })
		sample(&bareAttach, func() {
			c.Virsh("host1", "attach-disk", s.ID, bare, "vdb", "--subdriver", "qcow2", "--cache", "none", "--persistent")
		})
		sample(&bareDetach, func() { c.Virsh("host1", "detach-disk", s.ID, "vdb", "--persistent") })
	}
	of := measure.Median
	t.Logf("attach %.3f s, by virsh %.3f; detach %.3f s, by virsh %.3f",
		of(attach), of(bareAttach), of(detach), of(bareDetach))
	measure.AtMost(t, "an attach against bare virsh's", of(attach)/of(bareAttach), 1.5)
	measure.AtMost(t, "a detach against bare virsh's", of(detach)/of(bareDetach), 1.5)
}

func TestOffTimeAndPauseWithFourVolumes(t *testing.T) {
	const runs, volumes = 7, 4
	c, noise := bridged.Start(t, "../../bin/ferry"), measure.Noise(t)
	s := c.Boot(guest.Stream)
	moves := func() (off, pause float64) {
		var offs, pauses []float64
		for range runs {
			c.Run("sync", "-f", noise)
			s.Does(apitest.Migrate, "VERIFY_RESIZE")
			offs = append(offs, number(t, s.Move().Text("off_seconds")))
			s.Does(apitest.Confirm, "ACTIVE")
			bridged.Booted(s)
			s.Does(apitest.MigrateLive, "ACTIVE")
			pauses = append(pauses, number(t, s.Move().Text("live/pause_seconds")))
		}
		t.Logf("off %.3f, paused %.3f", offs, pauses)
		return measure.Median(offs), measure.Median(pauses)
	}
	off, pause := moves()
	for range volumes {
		v := c.Admin.NewVolume(`"size": 1`)
		files, _ := filepath.Glob(c.Path("hosts/*/state/instances", v.ID+".*", "root.qcow2"))
		require.Len(t, files, 1)
		measure.Fill(t, files[0], noise, 0, 1024)
		s.Attach(v)
	}
	offWith, pauseWith := moves()
	t.Logf("off for %.3f s, with the volumes %.3f; paused for %.3f s, with them %.3f", off, offWith, pause, pauseWith)
	measure.AtMost(t, "the off time with four volumes against none", offWith/off, 1.5)
	measure.AtMost(t, "the pause with four volumes against none", pauseWith/pause, 1.5)
}
