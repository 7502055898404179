//go:build bench

package downtime_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/apitest"
)

// merge measures the confirm of one resize in place, and a plain copy to compare with, in seconds and bytes.
type merge struct{ seconds, copy, longestGap, overlay, extra float64 }

// confirmInPlace resizes a writing guest on its own host, and times the confirm.
func (r *rig) confirmInPlace(s apitest.Server, flavor string) (m merge) {
	host := s.Host()
	overlay := r.file(host, s, "root*.qcow2")
	s.Does(apitest.ResizeTo(flavor), "VERIFY_RESIZE")
	require.Equal(r.t, host, s.Host())
	r.awaitWorkload(s)
	r.warm(overlay)
	m.copy, m.overlay = r.plainCopy(overlay), r.allocated(overlay)

	before, writesBefore := layerBytes(filepath.Dir(overlay)), len(guest.Writes(s.Console()))
	m.seconds = timed(func() {
		s.Act(apitest.Confirm).Want(http.StatusNoContent)
		for !s.Latest().Has("finished_at") {
			m.extra = max(m.extra, layerBytes(filepath.Dir(overlay))-before)
			time.Sleep(20 * time.Millisecond)
		}
	})
	require.Equal(r.t, "done", s.Settles("ACTIVE").Text("state"))
	m.longestGap = longestGap(guest.Writes(s.Console()), writesBefore)
	r.t.Logf("%+.3v", m)
	return m
}

// layerBytes is the space that a root disk's layers take. A merge may delete one at any moment.
func layerBytes(dir string) (bytes float64) {
	paths, _ := filepath.Glob(filepath.Join(dir, "root*.qcow2"))
	for _, path := range paths {
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil {
			bytes += float64(stat.Blocks * 512)
		}
	}
	return bytes
}

func TestMerges(t *testing.T) {
	merges := map[string][]merge{}
	// In a directory that other hosts may share, the agent always merges with a block pull.
	for method, shared := range map[string]string{"commit": "", "pull": t.TempDir()} {
		t.Run(method, func(t *testing.T) {
			r := newRig(t, shared, "--set", "resize.same_host=prefer")
			s := r.stoppedServer(guest.Stream, 1024)
			s.Does(apitest.Start, "ACTIVE")
			r.awaitWorkload(s)
			for i := range runs {
				flavor := fmt.Sprint("larger", i)
				r.admin.NewFlavor(flavor, fmt.Sprintf(`"vcpus": 1, "ram": %d, "disk": 8`, 160+32*i))
				merges[method] = append(merges[method], r.confirmInPlace(s, flavor))
			}
		})
	}
	require.False(t, t.Failed())

	fmt.Print(
		"\n| merge | overlay | confirm | plain copy | most extra space | longest gap in writes |\n|---|---|---|---|---|---|\n",
	)
	for _, method := range []string{"commit", "pull"} {
		of := func(field func(merge) float64) float64 { return median(merges[method], field) }
		fmt.Printf("| %s | %.0f MiB | %.2f s | %.2f s | %.0f MiB | %.2f s |\n", method,
			of(func(m merge) float64 { return m.overlay })/mib,
			of(func(m merge) float64 { return m.seconds }), of(func(m merge) float64 { return m.copy }),
			of(func(m merge) float64 { return m.extra })/mib, of(func(m merge) float64 { return m.longestGap }))
	}
	fmt.Print("\n| measure | target | measured |\n|---|---|---|\n")
	atMost(t, "a pull's time against a plain copy of the overlay", 4,
		median(merges["pull"], func(m merge) float64 { return m.seconds / m.copy }))
	atMost(t, "a pull's extra space against the overlay", 1.05,
		median(merges["pull"], func(m merge) float64 { return m.extra / m.overlay }))
}
